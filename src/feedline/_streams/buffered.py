"""Stages that gather a pool of records and hand it out rearranged."""

from abc import abstractmethod
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from feedline._plan.keys import Ids, derive
from feedline._plan.permutation import permute
from feedline._streams.stage import PASSES, Cursor, Derived, Item, Lane, Origin
from feedline._text.budget import Budget, Truncate
from feedline._text.fields import DICTS, tokens_of

_FEWEST_SHUFFLED = 16
_BATCHES_IN_A_POOL = 32

Output = tuple[Callable[[], Any], Origin]
"""Made only when it is handed out."""


class Pool:
    """Holds tokens as arrays: as Python's lists, every lane's pool would take nine times the memory."""

    def __init__(self, start: Cursor) -> None:
        self.start = self.end = start
        self.origins: list[Origin] = []
        self.sizes: list[int] = []
        self.total = 0
        self._records: list[Any] = []

    def admits(self, item: Item) -> bool:
        """Only records of one pass, or some would come twice before others had come once."""
        return not self.origins or item[2][PASSES:] == self.origins[0][PASSES:]

    def add(self, item: Item, size: int) -> None:
        record, self.end, origin = item
        self._records.append(
            {name: _compact(value) for name, value in record.items()} if type(record) is dict else record
        )
        self.origins.append(origin)
        self.sizes.append(size)
        self.total += max(size, 1)

    def __getitem__(self, index: int) -> Any:
        if type(record := self._records[index]) is not dict:
            return record
        return {name: value.tolist() if type(value) is _Tokens else value for name, value in record.items()}


@dataclass(frozen=True, eq=False)
class Pooled(Derived):
    """The cursor is a pool's number, where it starts, and how much of it is handed out. A resume gathers it again."""

    @abstractmethod
    def capacity(self, lane: Lane) -> int: ...

    @abstractmethod
    def size(self, item: Item, lane: Lane) -> int: ...

    @abstractmethod
    def arrange(self, pool: Pool, lane: Lane) -> Sequence[Output]: ...

    @property
    @abstractmethod
    def seed(self) -> int | None:
        """What shuffles each pool's outputs."""

    def open(self, lane: Lane, cursor: Cursor) -> Iterator[Item]:
        number, inner, taken = cursor or (0, None, 0)
        return self._items(lane, self.parent.open(lane, inner), number, Pool(inner), taken)

    def _items(self, lane: Lane, items: Iterator[Item], number: int, pool: Pool, taken: int) -> Iterator[Item]:
        capacity, unused = self.capacity(lane), 0
        waiting: Item | None = None

        def fill(pool: Pool, total: float) -> None:
            nonlocal waiting
            while pool.total < total and (waiting := waiting or next(items, None)) and pool.admits(waiting):
                pool.add(waiting, self.size(waiting, lane))
                waiting = None

        while True:
            fill(pool, capacity)
            if not pool.sizes:
                return
            outputs, following = self.arrange(pool, lane), Pool(pool.end)
            self._require_progress(unused := 0 if outputs else unused + len(pool.sizes), lane)
            order = np.arange(len(outputs))
            if self.seed is not None:
                order = permute(order, len(order), derive(self.seed, "pool", lane.lap, lane.number, number))
            for count, place in enumerate(order[taken:].tolist(), taken + 1):
                make, origin = outputs[place]
                yield make(), (number + 1, pool.end, 0) if count == len(order) else (number, pool.start, count), origin
                # Bit by bit, so that workers fill the next pool while training uses this one.
                fill(following, capacity * (count - taken) / (len(order) - taken))
            number, pool, taken = number + 1, following, 0


@dataclass(frozen=True, eq=False)
class Buffered(Pooled):
    key: int
    buffer: int

    @property
    def seed(self) -> int:
        return self.key

    def capacity(self, lane: Lane) -> int:
        return max(-(-self.buffer // lane.lanes), min(self.buffer, _FEWEST_SHUFFLED))

    def size(self, item: Item, lane: Lane) -> int:
        return 1

    def arrange(self, pool: Pool, lane: Lane) -> Sequence[Output]:
        return [(partial(pool.__getitem__, index), origin) for index, origin in enumerate(pool.origins)]

    def __str__(self) -> str:
        return f"{self.parent}.shuffle({self.key}, buffer={self.buffer})"


@dataclass(frozen=True, eq=False)
class OfTokens(Pooled):
    """The outputs are shuffled even where the records are not, or each pool would run from long to short."""

    key: str

    @property
    def regroups(self) -> bool:
        return True

    @property
    def seed(self) -> int:
        return 0

    def size(self, item: Item, lane: Lane) -> int:
        return token_count(item, self.key, lane)


@dataclass(frozen=True, eq=False)
class TokenBatched(OfTokens):
    """Each output is the list of a micro-batch's records."""

    budget: Budget

    def capacity(self, lane: Lane) -> int:
        return _BATCHES_IN_A_POOL * self.budget.max_tokens

    def arrange(self, pool: Pool, lane: Lane) -> Sequence[Output]:
        budget, sizes = self.budget, np.array(pool.sizes)
        order, widths = np.argsort(-sizes, kind="stable"), budget.width(sizes)
        if budget.too_long == "raise" and sizes[order[0]] > budget.longest:
            raise budget.refusal(lane.crew.stages.where(pool.origins[order[0]]), sizes[order[0]])
        order, outputs = (order[sizes[order] <= budget.longest] if budget.too_long == "drop" else order), []
        rounds = _rounds(pool, budget.max_tokens)[order]
        for left in (order[rounds == number] for number in np.unique(rounds)):
            while len(left):
                batch, left = np.split(left, [budget.capacity(int(widths[left[0]]))])
                outputs.append((partial(self._records, pool, batch.tolist()), pool.origins[batch[0]]))
        return outputs

    def __str__(self) -> str:
        return f"{self.parent}.{self.budget}"

    def _records(self, pool: Pool, places: list[int]) -> Sequence[Any]:
        records = [pool[place] for place in places]
        if pool.sizes[places[0]] <= self.budget.longest:
            return records
        return Truncate(self.key, self.budget.longest).cut(records)


def token_count(item: Item, key: str, lane: Lane) -> int:
    record, _, origin = item
    if isinstance(tokens := record.get(key) if isinstance(record, DICTS) else record, list):
        return len(tokens)
    return int(tokens_of([record], key, lambda _: lane.crew.stages.where(origin)).lengths[0])


def _rounds(pool: Pool, fewest_tokens: int) -> Ids:
    """Which records to sort together. A mix's small source comes several times, and sorting would join its copies.

    A round has each record once, unless that is too little to fill a batch.
    """
    epochs: defaultdict[Origin, dict[int, int]] = defaultdict(dict)
    copies = [(seen := epochs[origin[:2]]).setdefault(origin[2], len(seen)) for origin in pool.origins]
    round_of, full, held = [], 0, 0
    for tokens in np.bincount(copies, pool.sizes).tolist():
        round_of.append(full)
        full, held = (full + 1, 0) if held + tokens >= fewest_tokens else (full, held + tokens)
    return np.array([min(number, max(full - 1, 0)) for number in round_of])[copies]


class _Tokens(array):  # type: ignore[type-arg]
    pass


def _compact(value: Any) -> Any:
    if type(value) is list and value and type(value[0]) is int:
        with suppress(TypeError, OverflowError):
            return _Tokens("i", value)
    return value
