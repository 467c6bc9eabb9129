"""Packing on the fly."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from feedline._indexed.packing import packed_rows
from feedline._plan.packing import whole_rows
from feedline._streams.buffered import OfTokens, Output, Pool, token_count
from feedline._streams.stage import Cursor, Derived, Item, Lane
from feedline._text.fields import token_columns

_ROWS_IN_A_POOL = 32


@dataclass(frozen=True, eq=False)
class SplitPacking(Derived):
    """The cursor is the one before a document, and how many of its tokens are in rows already."""

    key: str
    length: int
    pad_id: int

    @property
    def regroups(self) -> bool:
        return True

    def open(self, lane: Lane, cursor: Cursor) -> Iterator[Item]:
        before, used = cursor or (None, 0)
        return self._items(lane, self.parent.open(lane, before), before, used)

    def __str__(self) -> str:
        return f"{self.parent}.pack({self.length})"

    def _items(self, lane: Lane, items: Iterator[Item], before: Cursor, used: int) -> Iterator[Item]:
        waiting: list[Item] = []
        tokens, empty = -used, 0
        for item in items:
            waiting.append(item)
            tokens += (size := token_count(item, self.key, lane))
            if empty := 0 if size else empty + 1:
                self._require_progress(empty, lane)
            if tokens >= self.length:
                after = item[1]
                before = waiting[-2][1] if len(waiting) > 1 else before
                documents, origin = _Documents(waiting, self.key, lane), waiting[0][2]
                while tokens >= self.length:
                    tokens -= self.length
                    row = self._row(documents, used)
                    yield row, (before, size - tokens) if tokens else (after, 0), origin
                    used, origin = used + self.length, item[2]
                waiting, before, used = ([item], before, size - tokens) if tokens else ([], after, 0)
        if tokens > 0:
            yield self._row(_Documents(waiting, self.key, lane), used), (waiting[-1][1], 0), waiting[0][2]

    def _row(self, documents: "_Documents", start: int) -> dict[str, Any]:
        """The row that begins this many tokens into the documents."""
        ends = np.cumsum(documents.lengths)
        begins = ends - documents.lengths
        lows, highs = np.maximum(begins, start), np.minimum(ends, start + self.length)
        which = np.flatnonzero(highs > lows)
        return documents.row(which, (lows - begins)[which], (highs - lows)[which], self.length, self.pad_id)


@dataclass(frozen=True, eq=False)
class WholePacking(OfTokens):
    length: int
    pad_id: int

    def capacity(self, lane: Lane) -> int:
        return _ROWS_IN_A_POOL * self.length

    def arrange(self, pool: Pool, lane: Lane) -> Sequence[Output]:
        outputs: list[Output] = []
        for segments in whole_rows(np.array(pool.sizes), self.length):
            for row in np.split(np.stack(segments[1:]), np.flatnonzero(np.diff(segments.rows)) + 1, axis=1):
                outputs += [(partial(self._row, pool, lane, *row), pool.origins[row[0, 0]])] if row.size else []
        return outputs

    def __str__(self) -> str:
        return f"{self.parent}.pack({self.length}, whole)"

    def _row(self, pool: Pool, lane: Lane, places: Any, starts: Any, lengths: Any) -> dict[str, Any]:
        documents = _Documents([(pool[place], None, pool.origins[place]) for place in places.tolist()], self.key, lane)
        return documents.row(slice(None), starts, lengths, self.length, self.pad_id)


class _Documents:
    """Records as columns of tokens."""

    def __init__(self, items: Sequence[Item], key: str, lane: Lane) -> None:
        def locate(index: int) -> str:
            return lane.crew.stages.where(items[index][2])

        records = [record for record, _, _ in items]
        self._key, self._columns = key, token_columns(records, key, locate)
        self.lengths = self._columns[key].lengths

    def row(self, which: Any, starts: Any, lengths: Any, length: int, pad_id: int) -> dict[str, Any]:
        cut = {name: column.cut(which, starts, lengths) for name, column in self._columns.items()}
        return packed_rows(cut, self._key, np.zeros(len(lengths), np.int64), length, pad_id)[0]
