"""Which tokens of which documents make each packed row."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from feedline._plan.keys import Ids

native = None
with suppress(ImportError):
    from feedline._plan import _packing

    native = _packing

CHUNK = 128
"""Documents between the stored token counts that a split packing seeks by."""

WINDOW = 1 << 16
"""Documents that a whole packing fills rows from at a time. No row has documents of two windows."""

_LOOK_AHEAD = 24

LengthsAt = Callable[[Ids], Ids]
"""The lengths of the documents at these positions of one epoch."""


class Segments(NamedTuple):
    """Runs of tokens, row by row."""

    rows: Ids
    documents: Ids
    starts: Ids
    lengths: Ids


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
    for first in range(0, len(lengths), WINDOW):
        window = np.maximum(lengths[first : first + WINDOW], 0).astype(np.int64)
        documents, nth = ranges(np.zeros_like(window), -(-window // length))
        sizes = np.minimum(window[documents] - nth * length, length)
        order, rows = np.empty_like(sizes), np.empty_like(sizes)
        (native.fill_rows if native else fill_rows_in_python)(sizes, length, order, rows)
        yield Segments(rows, first + documents[order], nth[order] * length, sizes[order])


def fill_rows_in_python(sizes: Ids, room: int, order: Ids, rows: Ids, /) -> None:
    """Bin packing. Writes the items to `order` row by row, and the number of each one's row to `rows`.

    A row starts with the largest item left, takes others in their order, and ends on an exact fit. Taking the largest
    that fits throughout would group items by size, and run out of the small ones that close gaps.
    """
    remaining, taken, counts = _Remaining(size_of := sizes.tolist()), list[int](), list[int]()
    while remaining.sizes:
        before, left = len(taken), room
        item = remaining.largest(left)
        while item is not None:
            taken.append(remaining.take(item))
            left -= size_of[item]
            item = remaining.next_for(left)
        counts.append(len(taken) - before)
    order[:], rows[:] = taken, np.repeat(np.arange(len(counts)), np.array(counts, np.int64))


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
