"""Micro-batches under a budget of tokens, whose number is the same in every epoch.

Records fall into fixed buckets of lengths about 5% apart. Laid out from the longest bucket to the shortest they form a
row of slots, and each micro-batch is a run of slots, as many as its first slot allows. So a bucket's remainder is
topped up from the next, and only the very last micro-batch is short. An epoch deals each bucket's records to its slots
anew, and takes the micro-batches in a new order.

    slots     |  bucket 9   |      bucket 8       |   bucket 7   |
    batches   | 0 | 1 | 2 | 3 |  4  |  5  |  6  |  7  |   8   | 9|
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from feedline._plan.keys import Ids, derive
from feedline._plan.permutation import permute
from feedline._plan.steps import Last, Steps

_PERMUTED_AT_ONCE = 1024
_ATTEMPTS_IN_A_BUCKET = 16


def _edges() -> Ids:
    edges = [1]
    while edges[-1] < 1 << 31:
        edges.append(max(edges[-1] + 1, edges[-1] * 21 // 20))
    return np.array(edges)


_EDGES = _edges()


def bucket_of(lengths: Ids) -> Ids:
    return np.searchsorted(_EDGES, lengths)


class Bucket(NamedTuple):
    members: Ids
    capacity: int
    """The most records in a micro-batch that holds one of these."""


class Layout:
    """The micro-batches over `buckets`, which run from long to short. With no seed they stay in that order."""

    def __init__(self, buckets: Sequence[Bucket], seed: int | None) -> None:
        self._buckets, self._seed = buckets, seed
        self._first_slots = np.cumsum([0, *(len(bucket.members) for bucket in buckets)]).tolist()
        self.records: int = self._first_slots[-1]
        self.widest = max((bucket.capacity for bucket in buckets), default=1)
        self.batches = 0
        self._runs: list[tuple[int, int, int]] = []
        """The first batch, its first slot and the capacity of each run of equal batches."""
        slot = 0
        for bucket, end in zip(buckets, self._first_slots[1:], strict=True):
            if slot < end:
                count = -((slot - end) // bucket.capacity)
                self._runs.append((self.batches, slot, bucket.capacity))
                self.batches += count
                slot += count * bucket.capacity

    def slots(self, lap: int, index: int) -> range:
        """The slots of the micro-batch at this index in the lap's sequence."""
        batch = index
        if self._seed is not None:
            chunk, within = divmod(index, _PERMUTED_AT_ONCE)
            batch = _sequence(self.batches, derive(self._seed, lap, "batches"), chunk)[within]
        first, slot, capacity = self._runs[bisect_right(self._runs, batch, key=lambda run: run[0]) - 1]
        start = slot + (batch - first) * capacity
        return range(start, min(start + capacity, self.records))

    def members(self, lap: int, slots: range) -> Ids:
        parts = []
        number = bisect_right(self._first_slots, slots.start) - 1
        while (first := self._first_slots[number]) < slots.stop:
            members = self._buckets[number].members
            indexes = np.arange(max(slots.start - first, 0), min(slots.stop - first, len(members)))
            if self._seed is not None:
                indexes = permute(indexes, len(members), derive(self._seed, lap, "bucket", number))
            parts.append(members[indexes])
            number += 1
        return np.concatenate(parts)

    def stand_in(self, member: int, key: int, attempt: int) -> int:
        """A member of this one's bucket or of a shorter one. If those keep failing, the next longer ones join in."""
        holds = (member in members[members.searchsorted(member) :][:1] for members, _ in self._buckets)
        own = next((number for number, is_there in enumerate(holds) if is_there), 0)
        slots = range(self._first_slots[max(0, own - attempt // _ATTEMPTS_IN_A_BUCKET)], self.records)
        return int(self.members(0, slots[key % len(slots) :][:1])[0])


@dataclass(frozen=True)
class TokenSteps(Steps):
    """Steps of `parts` micro-batches of a layout. With last="keep", the last ones are split to fill the last step.

    An offset is `index * layout.widest + taken`: a micro-batch's index in the lap, and how many of its records are
    consumed. So a step can end inside one that was split, and another number of parts can go on from there.
    """

    layout: Layout
    last: Last
    parts: int

    def count(self, offset: int = 0) -> int:
        left = self.layout.batches - offset // self.layout.widest
        return left // self.parts if self.last == "drop" or left < 0 else -(-left // self.parts)

    def start(self, lap: int, offset: int, steps: int) -> int:
        index, taken, _ = self._piece(lap, offset, steps * self.parts)
        return min(index, self.layout.batches) * self.layout.widest + taken

    def micro_batch(self, lap: int, offset: int, part: int) -> tuple[Ids, int]:
        index, start, stop = self._piece(lap, offset, part)
        if index >= self.layout.batches:
            return self.layout.members(lap, range(self.layout.records)[-1:]), 0  # The shortest is the cheapest filler.
        members = self.layout.members(lap, self.layout.slots(lap, index)[start:stop])
        return members, len(members)

    @property
    def usual_size(self) -> int:
        return max(1, self.records(1))

    def records(self, steps: int) -> int:
        return self.layout.records * min(steps * self.parts, self.layout.batches) // max(1, self.layout.batches)

    def size_of(self, lap: int, offset: int, part: int) -> int:
        index, start, stop = self._piece(lap, offset, part)
        return len(self.layout.slots(lap, index)[start:stop]) if index < self.layout.batches else 0

    def obstacle(self, lap: int = 0, offset: int = 0) -> str | None:
        index, taken = divmod(offset, self.layout.widest)
        if taken and (index >= self.layout.batches or taken >= len(self.layout.slots(lap, index))):
            return f"its offset, {offset}, lies in no micro-batch.\nUse another checkpoint."
        if self.last != "keep" or _splits(self, lap, offset) is not None:
            return None
        return (
            f"the epoch's micro-batches hold too few records to be split into whole steps of {self.parts} (shards "
            'times accumulate).\nPass last="pad" to fill the last step with marked copies, or '
            'last="drop" to leave it out.'
        )

    def _piece(self, lap: int, offset: int, number: int) -> tuple[int, int, int | None]:
        """The micro-batch delivered `number` after `offset`: its index in the lap, and the range of its records."""
        first, taken = divmod(offset, self.layout.widest)
        for index, pieces, size in (self.last == "keep" and _splits(self, lap, offset)) or ():
            if first + number < index:
                break
            if (piece := first + number - index) < pieces:
                # The larger pieces come first, so that what is left of a micro-batch splits at the same points.
                each, larger = divmod(size, pieces)
                start = taken * (index == first) + piece * each + min(piece, larger)
                return index, start, start + each + (piece < larger)
            number -= pieces - 1
        return first + number, taken * (number == 0), None


@lru_cache(maxsize=8)
def _splits(steps: TokenSteps, lap: int, offset: int) -> list[tuple[int, int, int]] | None:
    """The index, pieces and records of each micro-batch that is split, in order. None if they cannot fill a step."""
    first, taken = divmod(offset, steps.layout.widest)
    missing = (first - steps.layout.batches) % steps.parts
    splits = []
    for index, size in _last_divisible(steps.layout, lap, missing):
        size -= taken * (index == first)
        if index >= first and missing:
            splits.append((index, min(size, missing + 1), size))
            missing -= splits[-1][1] - 1
    return None if missing else splits[::-1]


@lru_cache(maxsize=8)
def _last_divisible(layout: Layout, lap: int, spare: int) -> list[tuple[int, int]]:
    """The index and size of the last micro-batches of several records, enough to yield `spare` extra pieces."""
    found = []
    for index in reversed(range(layout.batches if layout.records > layout.batches else 0)):
        if spare <= 0:
            break
        if (size := len(layout.slots(lap, index))) > 1:
            found.append((index, size))
            spare -= size - 1
    return found


@lru_cache(maxsize=16)
def _sequence(batches: int, key: int, chunk: int) -> list[int]:
    indexes = np.arange(chunk * _PERMUTED_AT_ONCE, min((chunk + 1) * _PERMUTED_AT_ONCE, batches))
    return list(permute(indexes, batches, key).tolist())
