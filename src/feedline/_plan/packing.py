"""Which tokens of which documents make each packed row."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from feedline._plan.keys import Ids

CHUNK = 128
"""Documents between the stored token counts that a split packing seeks by."""

_SUMMED_AT_ONCE = CHUNK * 128
_PACKED_AT_ONCE = 1 << 16
_LOOK_AHEAD = 24

LengthsAt = Callable[[Ids], Ids]
"""The lengths of the documents at these positions of one epoch."""


class Segments(NamedTuple):
    """Runs of tokens, row by row."""

    rows: Ids
    documents: Ids
    starts: Ids
    lengths: Ids


def token_marks(lengths_at: LengthsAt, documents: int) -> Ids:
    """The tokens before each `CHUNK` documents of an epoch, and last their total. Costs O(documents)."""
    sums = [np.zeros(1, np.int64)]
    for start in range(0, documents, _SUMMED_AT_ONCE):
        lengths = lengths_at(np.arange(start, min(start + _SUMMED_AT_ONCE, documents)))
        sums.append(np.add.reduceat(lengths, np.arange(0, len(lengths), CHUNK), dtype=np.int64))
    return np.cumsum(np.concatenate(sums))


def split_rows(rows: Ids, length: int, marks: Ids, lengths_at: LengthsAt, documents: int) -> Segments:
    """The documents joined end to end and cut every `length` tokens. A segment's row is an index into `rows`."""
    lows, highs = rows * length, np.minimum((rows + 1) * length, marks[-1])
    chunks = np.unique(ranges(np.searchsorted(marks, lows, "right") - 1, np.searchsorted(marks, highs))[1])
    positions = chunks[:, None] * CHUNK + np.arange(CHUNK)
    lengths, exists = np.zeros(positions.shape, np.int64), positions < documents
    lengths[exists] = lengths_at(positions[exists])
    ends = marks[chunks, None] + np.cumsum(lengths, axis=1)
    positions, ends, begins = positions[lengths > 0], ends[lengths > 0], (ends - lengths)[lengths > 0]
    row, found = ranges(np.searchsorted(ends, lows, "right"), np.searchsorted(begins, highs))
    low, high = np.maximum(begins[found], lows[row]), np.minimum(ends[found], highs[row])
    return Segments(row, positions[found], low - begins[found], high - low)


def whole_rows(lengths: Ids, length: int) -> Iterator[Segments]:
    """Rows that cut only documents over `length`, which fill rows of their own first. Each yield numbers from 0."""
    for first in range(0, len(lengths), _PACKED_AT_ONCE):
        window = np.maximum(lengths[first : first + _PACKED_AT_ONCE], 0).astype(np.int64)
        documents, nth = ranges(np.zeros_like(window), -(-window // length))
        sizes = np.minimum(window[documents] - nth * length, length)
        rows = fill_rows(sizes.tolist(), length)
        order = np.fromiter((item for row in rows for item in row), np.int64, len(sizes))
        numbers = np.repeat(np.arange(len(rows)), np.array([len(row) for row in rows], np.int64))
        yield Segments(numbers, first + documents[order], nth[order] * length, sizes[order])


def fill_rows(sizes: list[int], room: int) -> list[list[int]]:
    """Bin packing. A row starts with the largest item left, takes others in their order, and ends on an exact fit.

    Taking the largest that fits throughout would group items by size, and run out of the small ones that close gaps.
    """
    remaining, rows = _Remaining(sizes), []
    while remaining.sizes:
        row, left = [], room
        item = remaining.largest(left)
        while item is not None:
            row.append(remaining.take(item))
            left -= sizes[item]
            item = remaining.next_for(left)
        rows.append(row)
    return rows


class _Remaining:
    """The items that are in no row yet."""

    def __init__(self, sizes: list[int]) -> None:
        self._size_of = sizes
        self._by_size: dict[int, dict[int, None]] = {}
        for item, size in enumerate(sizes):
            self._by_size.setdefault(size, {})[item] = None
        self.sizes = sorted(self._by_size)
        self._queue: dict[int, None] = dict.fromkeys(reversed(range(len(sizes))))  # A dict pops fast only at its end.

    def take(self, item: int) -> int:
        size = self._size_of[item]
        for items in (self._queue, self._by_size[size]):
            if next(reversed(items)) == item:
                items.popitem()
            else:
                del items[item]
        if not self._by_size[size]:
            del self._by_size[size], self.sizes[bisect_right(self.sizes, size) - 1]
        return item

    def largest(self, room: int) -> int | None:
        index = bisect_right(self.sizes, room)
        return next(reversed(self._by_size[self.sizes[index - 1]])) if index else None

    def next_for(self, room: int) -> int | None:
        if self.sizes and room >= self.sizes[0] and room not in self._by_size:
            for _, item in zip(range(_LOOK_AHEAD), reversed(self._queue), strict=False):
                rest = room - self._size_of[item]
                if rest > self.sizes[-1] or rest in self._by_size:
                    return item
        return self.largest(room)


def ranges(starts: Ids, stops: Ids) -> tuple[Ids, Ids]:
    """The ranges end to end: which one each value comes from, and the values."""
    counts = stops - starts
    which = np.repeat(np.arange(len(counts)), counts)
    return which, np.arange(len(which)) - (np.cumsum(counts) - counts - starts)[which]
