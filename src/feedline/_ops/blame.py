"""Naming the record behind an exception."""

from feedline._errors import DataError


def blame(error: BaseException, where: str) -> None:
    """Adds `where` to an exception and keeps its type: to the message if that is plain text, else as a note."""
    if isinstance(error, DataError) and where in str(error):
        return
    if type(error).__str__ is BaseException.__str__ and len(error.args) == 1 and isinstance(error.args[0], str):
        error.args = (f"{error.args[0]}\nRaised on {where}.",)
    else:
        error.add_note(f"Raised on {where}.")
