"""Finding the tokens in records, and the roles of the fields that run beside them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline._errors import DataError
from feedline._records.columns import DICTS, Columns, column_of
from feedline._records.ragged import Ragged

IGNORED = -100
"""The label that torch's losses pass over."""


class Role(NamedTuple):
    """How a field with a value for each token is padded, packed and truncated."""

    fill: int
    """The value that pads it."""
    must_align: bool
    """Whether another length than the tokens' is an error. Otherwise such a field is not per-token after all."""


LABELS = "labels"
"""The field that losses are counted over."""


def role_of(name: object) -> Role | None:
    """None for a field that does not run beside the tokens. This is the only place that knows such names."""
    if name == LABELS:
        return Role(IGNORED, must_align=True)
    if isinstance(name, str) and name.endswith(("_ids", "_mask", "_masks")):
        return Role(0, must_align=not name.endswith("_ids"))
    return None


Locate = Callable[[int], str]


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
    remedy = "Add .map(feedline.Tokenize(tokenizer)) first, or name the field of tokens with key=."
    column = field_of(records, key, locate, remedy)
    if (tokens := Ragged.of(column)) is None:
        index = next(index for index, row in enumerate(column) if Ragged.of([row]) is None)
        found = f"of shape {tuple(row.shape)}" if hasattr(row := column[index], "shape") else type(row).__name__
        raise DataError(f"{locate(index)}: {key!r} must be a flat list of integers, and this is {found}.\n{remedy}")
    return tokens


def per_token_names(records: Sequence[Any]) -> list[str]:
    if isinstance(records, Columns):
        return list(filter(role_of, records.columns))
    names = dict.fromkeys(name for record in records if isinstance(record, DICTS) for name in record)
    return list(filter(role_of, names))


def token_columns(records: Sequence[Any], key: str, locate: Locate) -> dict[str, Ragged]:
    """The tokens, and the fields with an integer for each token, which must be cut wherever the tokens are.

    Labels and masks of another length are refused: without them, a model would learn from what they hide.
    """
    found = {key: (tokens := tokens_of(records, key, locate))}
    for name in per_token_names(records):
        if name != key and (role := role_of(name)):
            rows = field_of(records, name, locate, "Give it to every record, or to none.")
            if (column := Ragged.of(rows)) is not None and np.array_equal(column.lengths, tokens.lengths):
                found[name] = column
            elif role.must_align and any(map(is_row, rows)):
                require_aligned(name, rows, tokens, locate)
    if "attention_mask" in found and not found["attention_mask"].joined().all():
        index = next(index for index, row in enumerate(found["attention_mask"]) if not all(row))
        raise DataError(
            f"{locate(index)}: is already padded, and its padding would count as text.\nTokenise without padding."
        )
    return found


def require_aligned(name: str, rows: Sequence[Any], tokens: Ragged, locate: Locate) -> None:
    column = Ragged.of(rows)
    if column is not None and np.array_equal(column.lengths, tokens.lengths):
        return
    for index, (row, length) in enumerate(zip(rows, tokens.lengths.tolist(), strict=True)):
        if Ragged.of([row]) is None or len(row) != length:
            raise DataError(
                f"{locate(index)}: {name!r} is not one integer for each of the {length} tokens.\n"
                "Fix it, or drop it with select()."
            )


def is_row(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0
