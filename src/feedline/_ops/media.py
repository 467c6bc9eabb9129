"""What the operations that decode media share: finding each record's file, and naming a bad one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from feedline._errors import DataError
from feedline._ops.operation import Context
from feedline._ops.root import Root
from feedline._records.columns import DICTS, Column, Columns, column_of
from feedline._sources.file_bytes import FileBytes
from feedline._sources.media_file import BadMedia, File

_T = TypeVar("_T")


def media_of(
    records: Sequence[Any],
    key: str,
    convert: Callable[[Any], _T],
    root: Root | None,
    context: Context,
    indexes: Sequence[int] | None = None,
) -> dict[int, _T | File]:
    """The converted field of all records, or of these, by index. Names are resolved, and remote ones fetched."""

    def refusal(index: int) -> DataError:
        return DataError(
            f"{context.locate(index)}: the record has no {key!r}, only {list(records[index])}.\n"
            "Name the field to decode with key=."
        )

    wanted = range(len(records)) if indexes is None else indexes
    column = column_of(records, key, refusal, may_be_bare=True)
    cells: Column = column.paths if isinstance(column, FileBytes) else column
    found: Sequence[_T | File] = for_each(lambda index: convert(cells[index]), wanted, context, {})
    if root:
        found = root.find(found, replace(context, locate=lambda n: context.locate(wanted[n])))
    return dict(zip(wanted, found, strict=True))


def for_each(
    work: Callable[[int], _T], indexes: Sequence[int], context: Context, media: Mapping[int, object]
) -> list[_T]:
    """Runs `work` on each record, so that an error, a stall or a crash names that record."""
    results = []
    for index in indexes:
        context.workspace.beat(context.indexes[index])
        try:
            results.append(work(index))
        except BadMedia as fault:
            raise fault.at(context.locate(index), media.get(index)) from None
    context.workspace.beat()
    return results


def with_fields(records: Sequence[Any], made: Mapping[str, Column], key: str) -> Sequence[Any]:
    """The records with these fields set. A record that is no dict becomes its value for `key`."""
    if isinstance(records, Columns):
        return Columns({**records.columns, **made}, len(records))
    pairs = zip(records, Columns(made, len(records)), strict=True)
    return [{**old, **new} if isinstance(old, DICTS) else new[key] for old, new in pairs]
