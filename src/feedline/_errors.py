"""The two errors that feedline raises for what users give it."""


class DataError(ValueError):
    """Bad input. The message names the file, the record and the remedy."""

    __module__ = "feedline"


class StateError(ValueError):
    """A saved state that does not fit this loader. The message names what differs."""

    __module__ = "feedline"


def printable(text: str) -> str:
    """Users' text with its control characters escaped, so that it stays text in a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
