"""The two errors that feedline raises for what users give it, and what their checks and messages share."""

THIS_RECORD = "this record"
"""In a message, the place of a record that was handled outside any pipeline."""


class DataError(ValueError):
    """Bad input. The message names the file, the record and the remedy."""

    __module__ = "feedline"


class StateError(ValueError):
    """A saved state that does not fit this loader. The message names what differs."""

    __module__ = "feedline"


def is_count(value: object) -> bool:
    """Whether a value of a saved state is a whole number that the plan's arithmetic can take."""
    return type(value) is int and 0 <= value < 1 << 62


def shortened(text: str) -> str:
    """A part of a state, for a message."""
    shown = printable(text[:201])
    return shown if len(shown) <= 200 else f"{shown[:200]}..."


def printable(text: str) -> str:
    """Users' text with its control characters escaped, so that it stays text in a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
