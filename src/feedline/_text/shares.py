"""Counting a micro-batch's records and tokens by the sources of a mix."""

from collections.abc import Iterable, Sequence
from typing import Any

from feedline._ops.context import Share
from feedline._records.columns import DICTS, Columns
from feedline._records.ragged import Ragged
from feedline._text.fields import is_row
from feedline._text.roles import MASK, TOKENS


def by_source(records: Sequence[Any], shares: Iterable[Iterable[Share]], key: str = TOKENS) -> list[Share]:
    """One total for each source. `shares` has those of each real record: the copies that pad a step come last."""
    totals: dict[str | None, list[int]] = {}
    for length, of_record in zip(_lengths(records, key), shares, strict=False):
        for source, count, tokens in of_record:
            total = totals.setdefault(source, [0, 0])
            total[0] += count
            total[1] += length if tokens is None else tokens
    return [Share(source, *total) for source, total in totals.items()]


def _lengths(records: Sequence[Any], key: str) -> Iterable[int]:
    """The tokens of each record, less any that its attention mask marks as padding. 0 if it has none."""
    if not isinstance(records, Columns):
        return (_length(each.get(key), each.get(MASK)) if isinstance(each, DICTS) else 0 for each in records)
    tokens, mask, blank = records.columns.get(key), records.columns.get(MASK), [None] * len(records)
    if isinstance(tokens, Ragged) and mask is None:
        return tokens.lengths.tolist()  # type: ignore[no-any-return]
    return map(_length, blank if tokens is None else tokens, blank if mask is None else mask)


def _length(tokens: Any, mask: Any) -> int:
    if not is_row(tokens):
        return 0
    if isinstance(mask, list | tuple):
        return len(tokens) if mask and is_row(mask[0]) else len(tokens) - mask.count(0)
    return int((mask != 0).sum()) if is_row(mask) else len(tokens)  # NumPy cannot take every tensor.
