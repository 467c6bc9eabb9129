"""Marks: the tokens before each `CHUNK` documents of an epoch, and last their total. A split packing seeks by them."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline._plan.keys import Ids, derive
from feedline._plan.order import AsStored, Order, Picks, Repeated, Shuffled, pass_number
from feedline._plan.packing import CHUNK, native
from feedline._plan.permutation import SORTED_UP_TO, round_keys

_LOOKED_UP_AT_ONCE = CHUNK * 512
_SCANNED_AT_ONCE = 1 << 20


def lengths_at(lengths: Ids, order: Order, epoch: int, positions: Ids) -> Ids:
    """The lengths of the documents at these positions of an epoch. A skipped document has no tokens."""
    return np.maximum(lengths[order.resolve(Picks.at(positions, epoch)).ids], 0)


def first_marks(lengths: Ids, order: Order, epoch: int, documents: int, beat: Callable[[], object]) -> Ids:
    """The marks of the epoch's first `documents`, in any order. It calls `beat` every few milliseconds."""
    sums = [np.zeros(1, np.int64)]
    for start in range(0, documents, _LOOKED_UP_AT_ONCE):
        found = lengths_at(lengths, order, epoch, np.arange(start, min(start + _LOOKED_UP_AT_ONCE, documents)))
        sums.append(np.add.reduceat(found, np.arange(0, len(found), CHUNK), dtype=np.int64))
        beat()
    return np.cumsum(np.concatenate(sums))


def all_marks(lengths: Ids, order: Order, epoch: int, total: int, beat: Callable[[], object]) -> Ids:
    """`first_marks` of the whole epoch, which has `total` tokens. A full shuffle has a native fast path."""
    documents, (shuffled, epochs) = order.length or 0, _passes(order, epoch)
    size = shuffled.length or 0
    if native and isinstance(shuffled, Shuffled) and SORTED_UP_TO < size <= native.MOST_RECORDS:
        marks, sums = np.zeros(-(-documents // CHUNK) + 1, np.int64), np.zeros(-(-documents // CHUNK), np.uint32)
        for nth, each in enumerate(epochs):
            keys = round_keys(derive(shuffled.key, each, "shuffle"))
            for first, run in _runs(lengths, shuffled.parent, each):
                native.add_shuffled(sums, nth * size, run, first, size, keys)
                beat()
        marks[1:] = sums
        if marks.cumsum(out=marks)[-1] == total:  # Or a chunk has 2**32 tokens, and its sum has wrapped.
            return marks
    return first_marks(lengths, order, epoch, documents, beat)


def _passes(order: Order, epoch: int) -> tuple[Order, range]:
    """The order without its last repeats, and those of its epochs that make up this one."""
    times = 1
    while isinstance(order, Repeated) and order.times:
        epoch, times = pass_number(epoch, 0, order.times), times * order.times
        order = order.parent
    return order, range(epoch, epoch + times)


def _runs(lengths: Ids, order: Order, epoch: int) -> Iterator[tuple[int, NDArray[Any]]]:
    """All lengths of an epoch in runs, each with its first position."""
    size = order.length or 0
    for first in range(0, size, _SCANNED_AT_ONCE):
        stop = min(first + _SCANNED_AT_ONCE, size)
        is_stored = isinstance(order, AsStored)
        run = lengths[first:stop] if is_stored else lengths_at(lengths, order, epoch, np.arange(first, stop))
        yield first, np.ascontiguousarray(run, np.int32)
