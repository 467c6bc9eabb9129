"""Finding the tokens in records, and the fields that run beside them."""

import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline._errors import DataError
from feedline._ops.collate import as_array
from feedline._plan.keys import Ids
from feedline._records.columns import DICTS, Column, Columns, UnstackedList, column_of
from feedline._records.ragged import Ragged
from feedline._text.roles import MASK, PLAIN, label_sources, named, packing_role, side_of

Locate = Callable[[int], str]

_NO_TOKENS = "Add .map(feedline.Tokenize(tokenizer)) or feedline.Chat first, or name the field of tokens with key=."


class Arrays(NamedTuple):
    """Rows that are no flat lists of integers, but floats or arrays shaped (time, features)."""

    arrays: list[NDArray[Any]]
    lengths: Ids


Rows = Ragged | Arrays


def columns_of(records: Sequence[Any], key: str, locate: Locate) -> Mapping[str, Any]:
    """One column a field. A record that is no dict counts as the field `key`."""
    if isinstance(records, Columns):
        return records.columns
    if not any(isinstance(record, DICTS) for record in records):
        return {key: records}
    names = [set(record) if isinstance(record, DICTS) else None for record in records]
    if (odd := next((index for index, found in enumerate(names) if found != names[0]), None)) is not None:
        raise DataError(
            f"{locate(odd)}: the record has fields {names[odd]}, and {locate(0)} in its batch has {names[0]}.\n"
            "Keep the common fields with select()."
        )
    return {name: [record[name] for record in records] for name in records[0]}


def field_of(records: Sequence[Any], key: str, locate: Locate, remedy: str) -> Any:
    """One column, of records whose other fields may differ."""

    def refusal(index: int) -> DataError:
        return DataError(f"{locate(index)}: the record has no field {key!r}, only {list(records[index])}.\n{remedy}")

    return column_of(records, key, refusal, may_be_bare=True)


def tokens_of(records: Sequence[Any], key: str, locate: Locate) -> Ragged:
    if type(records) is Columns and type(tokens := records.columns.get(key)) is Ragged:
        return tokens
    column = field_of(records, key, locate, _NO_TOKENS)
    if (tokens := Ragged.of(column)) is None:
        index = next(index for index, row in enumerate(column) if Ragged.of([row]) is None)
        found = f"of shape {tuple(row.shape)}" if hasattr(row := column[index], "shape") else type(row).__name__
        raise DataError(f"{locate(index)}: {key!r} must be a flat list of integers, and this is {found}.\n{_NO_TOKENS}")
    return tokens


def sequences_of(records: Sequence[Any], key: str, locate: Locate) -> Rows:
    """Tokens, or any other numbers whose first axis is their length."""
    column = field_of(records, key, locate, _NO_TOKENS)
    if isinstance(rows := rows_of(column), Ragged):
        return rows
    if named("tokens", [key]) and not (rows and all(array.dtype.kind == "f" for array in rows.arrays if len(array))):
        return tokens_of(records, key, locate)  # It raises. Tokens shaped (1, length) are a common mistake.
    if rows is None:
        index = next(index for index, row in enumerate(column) if rows_of([row]) is None)
        found = type(column[index]).__name__
        raise DataError(f"{locate(index)}: {key!r} must be a list or an array of numbers, not {found}.\n{_NO_TOKENS}")
    shapes = [(index, array.shape) for index, array in enumerate(rows.arrays) if len(array)]
    for index, shape in shapes:
        if shape[1:] != shapes[0][1][1:]:
            raise DataError(
                f"{locate(index)}: {key!r} has shape {shape}, and {locate(shapes[0][0])} in its batch has "
                f"{shapes[0][1]}.\nOnly the first axis may differ. Transpose (features, time) with map()."
            )
    return rows


def rows_of(column: Sequence[Any], flat: bool = False) -> Rows | None:
    """None unless each value is a list, an array or a tensor of numbers, and if `flat` of one axis."""
    if isinstance(column, Ragged):
        return column
    column = list(column)
    first = next((row for row in column if is_row(row) and len(row)), None)  # np.array([]) is of floats, too.
    is_floats = "float" in str(getattr(first, "dtype", ""))
    if not is_floats and (rows := Ragged.of(column)) is not None:
        return rows
    arrays: list[Any] = [as_array(list(row) if type(row) is tuple else row) for row in column]
    if any(array is None or not array.ndim or (flat and array.ndim > 1) for array in arrays):
        return None
    return Arrays(arrays, np.fromiter(map(len, arrays), np.int64))


def is_kept(column: Column) -> bool:
    """Whether it has an item for each document of a packed row, as `pack(keep=)` makes, whatever its name."""
    return not isinstance(column, Ragged) and len(column) > 0 and type(column[0]) is UnstackedList


def field_names(records: Sequence[Any]) -> list[Any]:
    if isinstance(records, Columns):
        return list(records.columns)
    return list(dict.fromkeys(name for record in records if isinstance(record, DICTS) for name in record))


def kept_names(records: Sequence[Any]) -> list[Any]:
    if isinstance(records, Columns):
        return [name for name, column in records.columns.items() if is_kept(column)]
    fields = (field for record in records if isinstance(record, DICTS) for field in record.items())
    return list(dict.fromkeys(name for name, value in fields if type(value) is UnstackedList))


def token_columns(records: Sequence[Any], key: str, locate: Locate, keep: Collection[str] = ()) -> dict[str, Ragged]:
    """The tokens, and the fields with an integer for each token, which must be cut wherever the tokens are.

    Labels and masks of another length are refused: without them, a model would learn from what they hide.
    """
    found = {key: (tokens := tokens_of(records, key, locate))}
    for name in field_names(records):
        if name != key and name not in keep and (role := packing_role(name, key)):
            rows = field_of(records, name, locate, "Give it to every record, or to none.")
            if is_kept(rows):
                continue
            if (column := Ragged.of(rows)) is not None and np.array_equal(column.lengths, tokens.lengths):
                found[name] = column
            elif role.must_align(key) and any(map(is_row, rows)):
                require_aligned(name, rows, tokens.lengths, locate)
    sources = label_sources(found, PLAIN, side_of(key))
    warn_of_empty_masks({name: found[name] for name in named("loss mask", sources)}, locate)
    if MASK in found and not found[MASK].joined().all():
        index = next(index for index, row in enumerate(found[MASK]) if not all(row))
        raise DataError(
            f"{locate(index)}: is already padded, and its padding would count as text.\nTokenise without padding."
        )
    return found


def warn_of_empty_masks(masks: Mapping[str, Rows], locate: Locate) -> None:
    """On any rank, since no other sees these records."""
    for name, rows in masks.items():
        values = rows.joined() if isinstance(rows, Ragged) else np.concatenate(rows.arrays)
        marked, ends = np.append(0, np.cumsum(values != 0)), rows.lengths.cumsum()
        for index in np.flatnonzero((marked[ends] == marked[ends - rows.lengths]) & (rows.lengths > 0))[:1].tolist():
            warnings.warn(
                f"{locate(index)}: {name!r} is all 0, so the record has no label. A chat template with no generation "
                "marks gives such masks.\nUse feedline.Chat, or drop the mask with select() to train on every token.",
                stacklevel=1,
            )


def require_aligned(name: str, rows: Sequence[Any], lengths: Ids, locate: Locate) -> None:
    column = Ragged.of(rows)
    if column is not None and np.array_equal(column.lengths, lengths):
        return
    for index, (row, length) in enumerate(zip(rows, lengths.tolist(), strict=True)):
        if Ragged.of([row]) is None or len(row) != length:
            raise DataError(
                f"{locate(index)}: {name!r} is not one integer for each of the {length} tokens.\n"
                "Fix it, or drop it with select()."
            )


def is_row(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0
