"""`mix(tag=)`: the name of each record's source, as a field."""

from collections.abc import Callable
from typing import Any

from feedline._errors import DataError
from feedline._records.columns import DICTS


def tagged(record: Any, tag: str, name: Any, where: Callable[[], str]) -> dict[str, Any]:
    """A copy of a record, or of a table's columns, with one more field."""
    if not isinstance(record, DICTS):
        raise DataError(
            f"{where()}: mix(tag={tag!r}) needs a dict, and the record is of type {type(record).__name__}.\n"
            "Make it a dict with map() before mixing."
        )
    if tag in record:
        raise DataError(
            f"{where()}: the record already has a field {tag!r}, where mix() would put its source's name.\n"
            "Choose another tag=, or rename() the field before mixing."
        )
    return {**record, tag: name}
