"""The one error that users are meant to read."""


class TiffinError(Exception):
    """Says where, what, and what to do. The CLI prints it without a traceback."""
