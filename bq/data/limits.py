"""Limits on users' text, apart from the readers so that the HTTP ingress need not import those."""

MAX_CHARACTERS = 2_000_000  # in one document
