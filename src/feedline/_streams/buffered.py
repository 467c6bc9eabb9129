"""Stages that gather a buffer of records and hand it out rearranged."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline._engine.batching import PerStep
from feedline._plan.keys import Ids, derive
from feedline._plan.order import Order
from feedline._plan.permutation import permute
from feedline._plan.sides import bands, longer_and_lean
from feedline._plan.steps import FixedSteps, Last, Steps
from feedline._records.columns import DICTS, Columns
from feedline._records.ragged import Ragged
from feedline._records.refs import Ref, gather, refs_to
from feedline._streams.stage import Cursor, Derived, Item, Lane
from feedline._streams.work import PASSES, Origin
from feedline._text.budget import Budget
from feedline._text.fields import sequences_of

_FEWEST_SHUFFLED = 16
_BATCHES_IN_A_BUFFER = 32

Output = tuple[Any, Origin]
"""A reference to a record, or for `TokenBatched` a list of outputs; and the origin of the first record in it."""


class Buffer:
    """References to consecutive records of a lane, and the parent's cursors before and after them."""

    def __init__(self, start: Cursor) -> None:
        self.start = self.end = start
        self.records: list[tuple[Ref, Origin]] = []
        self.sizes: list[int] = []
        self.total = 0

    def admits(self, item: Item) -> bool:
        """It takes records of one pass only, or some would come twice before others had come once."""
        return not self.records or item[2][PASSES:] == self.records[0][1][PASSES:]

    def add(self, item: Item, size: int) -> None:
        ref, self.end, origin = item
        self.records.append((ref, origin))
        self.sizes.append(size)
        self.total += max(size, 1)


@dataclass(frozen=True, eq=False)
class Buffered(Derived):
    """The cursor is a buffer's number, its start, and how many outputs it has given. A resume fills it again."""

    holder = "the buffers that sort by length"
    """For messages about memory."""

    @abstractmethod
    def capacity(self, lane: Lane) -> int: ...

    @abstractmethod
    def size(self, item: Item, lane: Lane) -> int: ...

    @abstractmethod
    def arrange(self, buffer: Buffer, lane: Lane) -> Sequence[Output]: ...

    @property
    @abstractmethod
    def seed(self) -> int | None:
        """What shuffles each buffer's outputs."""

    def open(self, lane: Lane, cursor: Cursor) -> Iterator[Item]:
        lane.shared.budget.add_holder(self, self.holder)
        number, inner, taken = cursor or (0, None, 0)
        return self._items(lane, self.parent.open(lane, inner), number, Buffer(inner), taken)

    def _items(self, lane: Lane, items: Iterator[Item], number: int, buffer: Buffer, taken: int) -> Iterator[Item]:
        capacity, unused = self.capacity(lane), 0
        waiting: Item | None = None

        def fill(buffer: Buffer, total: float) -> None:
            nonlocal waiting
            while buffer.total < total and (waiting := waiting or next(items, None)) and buffer.admits(waiting):
                buffer.add(waiting, self.size(waiting, lane))
                waiting = None

        while True:
            fill(buffer, capacity)
            if not buffer.sizes:
                return
            # Twice, since the next one fills while this one is handed out.
            lane.shared.budget.holds(self, (ref for ref, _ in buffer.records), copies=2)
            outputs, following = self.arrange(buffer, lane), Buffer(buffer.end)
            self._require_progress(unused := 0 if outputs else unused + len(buffer.sizes), lane)
            order = np.arange(len(outputs))
            if self.seed is not None:
                order = permute(order, len(order), derive(self.seed, "pool", lane.lap, lane.number, number))
            for count, index in enumerate(order[taken:].tolist(), taken + 1):
                ref, origin = outputs[index]
                yield ref, (number + 1, buffer.end, 0) if count == len(order) else (number, buffer.start, count), origin
                # Bit by bit, so that workers fill the next buffer while training uses this one.
                fill(following, capacity * (count - taken) / (len(order) - taken))
            number, buffer, taken = number + 1, following, 0


@dataclass(frozen=True, eq=False)
class Shuffling(Buffered):
    key: int
    buffer: int

    holder = "shuffle buffers"
    only_reorders = True

    @property
    def seed(self) -> int:
        return self.key

    def capacity(self, lane: Lane) -> int:
        return max(-(-self.buffer // lane.lanes), min(self.buffer, _FEWEST_SHUFFLED))

    def size(self, item: Item, lane: Lane) -> int:
        return 1

    def arrange(self, buffer: Buffer, lane: Lane) -> Sequence[Output]:
        return buffer.records

    def __str__(self) -> str:
        return f"{self.parent}.shuffle({self.key}, buffer={self.buffer})"


@dataclass(frozen=True, eq=False)
class OfTokens(Buffered):
    """The outputs are shuffled even where the records are not, or each buffer would run from long to short."""

    key: str

    regroups = True

    seed = 0

    def size(self, item: Item, lane: Lane) -> int:
        return token_count(item[0], item[2], self.key, lane)


@dataclass(frozen=True, eq=False)
class TokenBatched(OfTokens):
    """Each output is the list of one micro-batch's records, each with its origin."""

    budget: Budget

    def capacity(self, lane: Lane) -> int:
        """Records that are alike on two sides are rarer, so it takes more to choose from."""
        return _BATCHES_IN_A_BUFFER * self.budget.max_tokens * (2 if self.budget.other_keys else 1)

    def size(self, item: Item, lane: Lane) -> int:
        if self.budget.other_keys:
            return max(self._counts((item[0], item[2]), lane))
        return token_count(item[0], item[2], self.key, lane)

    def arrange(self, buffer: Buffer, lane: Lane) -> Sequence[Output]:
        budget, sizes = self.budget, np.array(buffer.sizes)
        order, widths = np.argsort(-sizes, kind="stable"), budget.width(sizes)
        if budget.too_long == "raise" and sizes[order[0]] > budget.longest:
            record = buffer.records[order[0]]
            key = self._keys[np.argmax(self._counts(record, lane))]
            raise budget.refusal(lane.shared.work.where(record[1]), sizes[order[0]], key)
        order, outputs = (order[sizes[order] <= budget.longest] if budget.too_long == "drop" else order), []
        rounds = _rounds(buffer, budget.max_tokens)[order]
        for left in (order[rounds == number] for number in np.unique(rounds)):
            left = self._by_sides(buffer, left, lane) if budget.other_keys else left
            while len(left):
                widest = np.maximum.accumulate(widths[left[: budget.capacity(int(widths[left[0]]))]])
                fitting = np.count_nonzero(widest * np.arange(1, len(widest) + 1) <= budget.max_tokens)
                batch, left = left[:fitting], left[fitting:]
                records = [buffer.records[index] for index in batch.tolist()]
                is_over = sizes[batch].max() > budget.longest
                outputs.append((self._cut(records, lane) if is_over else records, records[0][1]))
        return outputs

    def __str__(self) -> str:
        return f"{self.parent}.{self.budget}"

    @property
    def _keys(self) -> tuple[str, ...]:
        return self.key, *self.budget.other_keys

    def _counts(self, record: Output, lane: Lane) -> list[int]:
        return [token_count(*record, key, lane) for key in self._keys]

    def _by_sides(self, buffer: Buffer, indexes: Ids, lane: Lane) -> Ids:
        counts = np.array([self._counts(buffer.records[index], lane) for index in indexes.tolist()])
        longer, lean = longer_and_lean(*self.budget.width(counts.T))
        return np.concatenate([indexes[band] for band in bands(longer, lean, self.budget.capacity)])

    def _cut(self, records: list[Output], lane: Lane) -> list[Output]:
        refs, origins = zip(*records, strict=True)
        cut = self.budget.truncation(self.key).cut(gather(refs), lambda n: lane.shared.work.where(origins[n]))
        return list(zip(refs_to(cut), origins, strict=True))


@dataclass(frozen=True)
class OnePerPart(PerStep):
    """The grouping after `TokenBatched`: each micro-batch is one output of a lane."""

    last: Last
    per_step: int | None

    def steps(self, order: Order, parts: int) -> Steps:
        return FixedSteps(None, parts, "keep", parts)

    signature = "batch_by_tokens(...)"


def token_count(ref: Ref, origin: Origin, key: str, lane: Lane) -> int:
    table, row = ref
    if type(table) is Columns and type(tokens := table.columns.get(key)) is Ragged:
        return int(tokens.lengths.item(row))
    record = gather([ref])[0]
    if isinstance(tokens := record.get(key) if isinstance(record, DICTS) else record, list):
        return len(tokens)
    return int(sequences_of([record], key, lambda _: lane.shared.work.where(origin)).lengths[0])


def _rounds(buffer: Buffer, fewest_tokens: int) -> Ids:
    """Numbers the groups that are sorted by length apart, to keep copies of one record out of one batch.

    A small source of a mix comes several times in a buffer. A group has each record once, unless that fills no batch.
    """
    epochs: defaultdict[Origin, dict[int, int]] = defaultdict(dict)
    copies = [(seen := epochs[origin[:2]]).setdefault(origin[2], len(seen)) for _, origin in buffer.records]
    round_of, full, held = [], 0, 0
    for tokens in np.bincount(copies, buffer.sizes).tolist():
        round_of.append(full)
        full, held = (full + 1, 0) if held + tokens >= fewest_tokens else (full, held + tokens)
    return np.array([min(number, max(full - 1, 0)) for number in round_of])[copies]
