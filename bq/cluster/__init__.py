"""The only code that uses Ray."""
