class BqError(Exception):
    """A problem that the user can fix. The command line prints its message, without a traceback."""
