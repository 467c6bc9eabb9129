"""One field's values as arrays: a chunk of a pass at a time, and then all chunks joined."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline._cache.pass_work import Read
from feedline._cache.summary import CHUNKS_CHECKSUM
from feedline._errors import DataError, shortened
from feedline._plan.keys import Ids
from feedline._records import cells
from feedline._records.columns import Columns, View
from feedline._records.ragged import narrowest
from feedline._storage.array_file import ArrayFile

AT_ONCE = 1 << 18

_PLAIN = frozenset({bool, int, float, str})
_NOTHING = np.empty(0, np.bool_)  # It takes the type of whatever it is joined with.


class _Values(NamedTuple):
    """Those of the records that were not skipped: numbers as they are, and others as indexes into `table`."""

    numbers: NDArray[Any]
    table: list[Any] | None = None


def encode(key: str, verb: str, reads: Iterator[Read]) -> NDArray[np.uint8]:
    """A chunk: for each read, its values and the positions that were skipped."""
    parts = [(*_values_of(read, key, verb), _skipped(read)) for read in reads]
    return np.frombuffer(cells.pack(parts), np.uint8)


def joined(chunks: Iterable[NDArray[np.uint8]], key: str, locate: Callable[[int], str]) -> ArrayFile:
    """The arrays "values", with one for each position, and "skipped". It holds all the values in memory.

    Unless all are numbers, the packed list "table" has the distinct ones in sorted order, and "values" indexes it.
    """
    from xxhash import xxh3_64

    checksum, parts, gaps = xxh3_64(), list[_Values](), [np.empty(0, np.int64)]
    for chunk in chunks:
        checksum.update(chunk.data)
        for numbers, table, positions in cells.unpack(chunk.data):
            parts.append(_Values(numbers, table))
            gaps.append(positions)
    has_table = any(part.table is not None for part in parts)
    values, table = _with_one_table(parts) if has_table else (_joined(part.numbers for part in parts), None)
    if len(skipped := np.concatenate(gaps)):  # These get a value that some record has.
        values = np.insert(values, skipped - np.arange(len(skipped)), values[0] if len(values) else 0)
    arrays = {"values": values, "skipped": skipped}
    if table is not None:
        arrays["values"], table = _sorted(values, table, key, locate)
        arrays["table"] = np.frombuffer(cells.pack(table), np.uint8)
    return ArrayFile(arrays, {"digest": _digest(arrays, table), CHUNKS_CHECKSUM: checksum.hexdigest()})


def _values_of(read: Read, key: str, verb: str) -> _Values:
    column = read.records.columns[key] if isinstance(read.records, Columns) else [each[key] for each in read.records]
    if isinstance(column, np.ndarray) and column.ndim == 1 and column.dtype.kind in "bi":
        return _Values(_narrow(column))
    values = list(column.to_read() if isinstance(column, View) else column)
    if values and isinstance(values[0], np.generic) and set(map(type, values)) == {type(values[0])}:
        values = np.array(values).tolist()
    if not _PLAIN.issuperset(kinds := set(map(type, values))) or (float in kinds and any(v != v for v in values)):
        values = [_checked(value, index, read, key, verb) for index, value in enumerate(values)]
        kinds = set(map(type, values))
    if kinds <= {bool, int, float} and (numbers := np.array(values)).dtype.kind in ("bif" if float in kinds else "bi"):
        return _Values(_narrow(numbers))
    table: dict[Any, int] = {}
    indexes = np.array([table.setdefault(value, len(table)) for value in values], np.int64)
    return _Values(_narrow(indexes), list(table)) if values else _Values(_NOTHING)


def _checked(value: Any, index: int, read: Read, key: str, verb: str) -> Any:
    """The value as Python's own number, string or tuple."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, tuple | list):
        return tuple(_checked(item, index, read, key, verb) for item in value)
    if value is None or (isinstance(value, float) and value != value):
        raise DataError(
            f"{read.locate(index)}: field {key!r} is {'null' if value is None else 'NaN'}, and {verb} needs a value.\n"
            f"Fill it in with map(), or leave the record out with filter(), before {verb}."
        )
    for kind in (bool, int, float, str):
        if isinstance(value, kind):
            return str.__str__(value) if kind is str else kind(value)
    raise DataError(
        f"{read.locate(index)}: field {key!r} holds a {type(value).__name__}, which {verb} cannot compare.\n"
        "Name a field of numbers, strings or tuples of them, or make one with map()."
    )


def _skipped(read: Read) -> Ids:
    if len(read.positions) == len(read.span):
        return np.empty(0, np.int64)
    return np.setdiff1d(np.arange(read.span.start, read.span.stop), read.positions)


def _narrow(numbers: NDArray[Any]) -> NDArray[Any]:
    return narrowest(numbers) if numbers.dtype.kind == "i" else numbers


def _joined(parts: Iterable[NDArray[Any]]) -> NDArray[Any]:
    return np.concatenate([_NOTHING, *parts])


def _with_one_table(parts: list[_Values]) -> tuple[NDArray[Any], list[Any]]:
    whole: dict[Any, int] = {}

    def renumbered(numbers: NDArray[Any], table: list[Any] | None) -> NDArray[Any]:
        indexes = np.array([whole.setdefault(value, len(whole)) for value in table or numbers.tolist()], np.int64)
        return narrowest(indexes)[numbers] if table else narrowest(indexes)

    return _joined([renumbered(*part) for part in parts]), list(whole)


def _sorted(
    values: NDArray[Any], table: list[Any], key: str, locate: Callable[[int], str]
) -> tuple[NDArray[Any], list[Any]]:
    try:
        order = sorted(range(len(table)), key=table.__getitem__)
    except TypeError:
        odd = next((n for n, value in enumerate(table) if _types(value) != _types(table[0])))
        first, other = (shortened(repr(table[n])) for n in (0, odd))
        raise DataError(
            f"{locate(int(np.argmax(values == odd)))}: field {key!r} is {other}, and an earlier record's is {first}.\n"
            "Give them all one type with map()."
        ) from None
    return narrowest(np.argsort(order))[values], [table[n] for n in order]


def _types(value: Any) -> Any:
    return tuple(map(_types, value)) if isinstance(value, tuple) else isinstance(value, str)


def _digest(arrays: dict[str, NDArray[Any]], table: list[Any] | None) -> str:
    """States hold it, so it depends on the values alone, and not on their width or on the size of the chunks."""
    from xxhash import xxh3_64

    digest, values = xxh3_64(ascii([table, arrays["skipped"].tolist()]).encode()), arrays["values"]
    for first in range(0, len(values), AT_ONCE):
        digest.update(values[first : first + AT_ONCE].astype("<f8" if values.dtype.kind == "f" else "<i8").data)
    return digest.hexdigest()
