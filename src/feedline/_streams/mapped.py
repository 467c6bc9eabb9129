"""Stages that run operations on single records, a chunk at a time in the workers."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress, islice
from time import perf_counter
from typing import Any, NamedTuple, Self

import numpy as np

from feedline._engine.workers import Pending
from feedline._errors import DataError
from feedline._indexed.mix import Mix
from feedline._log import report
from feedline._ops.chain import Chain
from feedline._ops.context import Result, Share, Skip, TaskContext
from feedline._ops.maps import Filter
from feedline._ops.operation import Operation
from feedline._ops.reader import Reader
from feedline._ops.records import Records, Supplied
from feedline._plan.keys import derive
from feedline._plan.order import Picks
from feedline._records.footprint import REF_BYTES, footprint
from feedline._records.needs import Needs
from feedline._records.refs import gather, refs_to
from feedline._streams.stage import Cursor, Derived, Item, Lane, Working
from feedline._streams.work import SHARES, Origin, StreamWork
from feedline._workers.task import Task

_LARGEST_CHUNK = 1024
_CHUNK_SECONDS = (0.01, 0.1)
_DECAY = 0.75
_MOST_AHEAD = 8  # Chunks of a stage for each worker, beyond which a lane reads only one ahead.
_MOST_DROPPED = 1 << 19  # In a row, in one lane.


class Chunk(NamedTuple):
    """A request for some consecutive records of a lane, run through a stage's operations."""

    stage: int
    picks: Picks
    records: Sequence[Any] = ()
    """What the stage before gave. Empty if this stage reads the picks itself."""
    origins: Sequence[Origin] = ()

    def run(self, work: StreamWork, context: TaskContext) -> Result:
        """The value is the records that are left, and their indexes."""
        stage: Chunked = work.stages[self.stage]
        reader = Reader(stage.input(self, work), stage.chain, derive(stage.own_seed, work.seed))
        noted = context.shares = dict[int, Share]()
        records, _, indexes = reader.run(self.picks[np.array(context.indexes)], context, replace_from=None)
        refs = refs_to(records)
        tables = [*{id(table): table for table, _ in refs}.values(), self.records]  # A task keeps its input.
        nbytes = sum(map(footprint, tables)) + (len(self.picks) + len(self.records)) * REF_BYTES
        shares = [noted.get(index, Share(None, 1, None)) for index in indexes] if noted else ()
        if type(reader.source) is not Mix:  # A mix inside `concat` or `zip` does not name all of the records.
            shares = [Share(None, 1, share.tokens) for share in shares]
        return Result((refs, indexes), len(refs), nbytes, context.seconds, context.skipped, shares=shares)

    def locate(self, work: StreamWork, index: int) -> str:
        stage: Chunked = work.stages[self.stage]
        return stage.input(self, work).where(self.picks, max(index, 0))


class Planned(NamedTuple):
    """A chunk, with the cursor after each of its records and their origins."""

    chunk: Chunk
    cursors: Iterable[Cursor]
    origins: Iterable[Origin]


Plan = Callable[[int], Planned | None]
"""Plans a lane's next chunk of at most this many records. None at the lane's end."""


@dataclass(frozen=True, eq=False)
class Chunked(Working):
    chain: Chain = field(default=Chain(), kw_only=True)
    own_seed: int = field(default=0, kw_only=True)
    """This source's seed before `mix()`. With the stream's seed, it keys random operations."""

    @abstractmethod
    def plan(self, lane: Lane, cursor: Cursor) -> Plan: ...

    @abstractmethod
    def input(self, chunk: Chunk, work: StreamWork) -> Records:
        """Where a worker reads the chunk's picks."""

    def then(self, operation: Operation) -> Self:
        return replace(self, chain=self.chain.then(operation))

    def open(self, lane: Lane, cursor: Cursor) -> Iterator[Item]:
        lane.shared.budget.add_reader(self)
        return _LaneReader(self, lane, self.plan(lane, cursor)).items()


@dataclass(frozen=True, eq=False)
class Mapped(Chunked, Derived):
    """Operations on what another stage yields. Their draws are keyed by each record's number in its lane."""

    def plan(self, lane: Lane, cursor: Cursor) -> Plan:
        taken, inner = cursor or (0, None)
        items = self.parent.open(lane, inner)

        def plan(size: int) -> Planned | None:
            nonlocal taken
            if not (some := list(islice(items, size))):
                return None
            first, taken = taken, taken + len(some)
            refs, cursors, origins = zip(*some, strict=True)
            picks = Picks.at(np.arange(first, taken) * lane.lanes + lane.number, lane.lap)
            chunk = Chunk(lane.shared.number(self), picks, gather(refs), origins)
            return Planned(chunk, enumerate(cursors, first + 1), origins)

        return plan

    def narrowed(self, used: Needs) -> Self:
        return replace(self, parent=self.parent.narrowed(needs)) if (needs := self.chain.needs(used)) else self

    def input(self, chunk: Chunk, work: StreamWork) -> Records:
        has_filter = any(isinstance(operation, Filter) for operation in self.chain.operations)
        records = list(chunk.records) if has_filter else chunk.records  # A filter's changes to its record stay.
        return Supplied(chunk.picks.ids.tolist(), records, lambda row: work.where(chunk.origins[row]))

    def __str__(self) -> str:
        return f"{self.parent}.map(...)"


@dataclass
class _History:
    """What all lanes of a stage have seen so far."""

    size: int = 1
    """Records in the next chunk."""
    seconds: float = 0.0
    records: float = 0.0
    nbytes: float = 0.0
    """Of the latest few chunks. One small chunk would tell too little of the next."""
    has_passed: bool = False


class _LaneReader:
    """One lane of a stage. It keeps chunks ahead, and holds no record that it has handed out."""

    def __init__(self, stage: Chunked, lane: Lane, plan: Plan) -> None:
        self._stage, self._lane, self._shared, self._plan = stage, lane, lane.shared, plan
        self._history: _History = lane.shared.notes.setdefault(stage, _History())
        self._ahead: list[tuple[Pending, Planned, float]] = []
        self._dropped = 0

    def items(self) -> Iterator[Item]:
        while True:
            while self._wants_more() and self._submit_next():
                pass
            if not self._ahead:
                return
            indexes, items, skips = self._finish_next()
            for skip in skips:  # Each counts once the lane has come to it, so that it counts the same after a resume.
                while items and indexes[-len(items)] < skip.record:
                    yield items.pop()
                self._shared.skipped.append(skip)
            while items:
                yield items.pop()

    def _wants_more(self) -> bool:
        workers, prefetch, ahead = self._shared.workers, self._shared.config.prefetch, len(self._ahead)
        if not ahead or not workers.count:
            return not ahead
        # After another stage, even a waiting task holds records.
        if self._stage.parents and not workers.has_room(self._stage, self._history.size):
            return False
        if prefetch or ahead < 2:
            return ahead <= (prefetch or 1)
        is_short = ahead < 2 * workers.count and ahead * self._shared.lanes < _MOST_AHEAD * workers.count
        return is_short and workers.has_idle()

    def _submit_next(self) -> bool:
        start = perf_counter()
        if (planned := self._plan(self._history.size)) is None:
            return False
        chunk, seconds = planned.chunk, perf_counter() - start if self._stage.parents else 0
        task = Task(chunk, len(chunk.picks), self._stage.chain.skip_limit or 0)
        pending = self._shared.workers.submit(task, self._stage, units=task.size)
        self._ahead.append((pending, planned, seconds))
        return True

    def _finish_next(self) -> tuple[Sequence[int], list[Item], list[Skip]]:
        """The next chunk's indexes, its items from the last to the first, and its skipped records."""
        pending, (chunk, cursors, origins), seconds = self._ahead.pop(0)
        result, size = self._shared.result(pending), len(chunk.picks)
        refs, indexes = result.value
        self._resize(size, seconds + sum(result.seconds.values()), result.nbytes)
        self._count_dropped(len(refs), size)
        if len(refs) < size:
            is_left = np.isin(np.arange(size), indexes).tolist()
            cursors, origins = compress(cursors, is_left), compress(origins, is_left)
        if result.shares:
            origins = [(*each[:SHARES], (share,)) for each, share in zip(origins, result.shares, strict=True)]
        return indexes, list(zip(refs, cursors, origins, strict=True))[::-1], sorted(result.skipped)

    def _resize(self, records: int, seconds: float, nbytes: int) -> None:
        """Long chunks cost least, but the first batch waits for one of every lane. So they start short, and grow."""
        history = self._history
        history.seconds += seconds
        wanted = min(_CHUNK_SECONDS[0] + history.seconds / 256, _CHUNK_SECONDS[1])
        history.records, history.nbytes = _DECAY * history.records + records, _DECAY * history.nbytes + nbytes
        in_time = records * wanted / max(seconds, 1e-6)
        in_budget = history.records * self._shared.budget.chunk_bytes / history.nbytes
        history.size = max(1, int(min(in_time, in_budget, 2 * history.size, _LARGEST_CHUNK)))

    def _count_dropped(self, passed: int, size: int) -> None:
        self._history.has_passed |= passed > 0
        before, self._dropped = self._dropped, 0 if passed else self._dropped + size
        # Where nothing has passed yet, in any lane, a mistake is likelier than a strict filter.
        most = _MOST_DROPPED if self._history.has_passed else _MOST_DROPPED // 16
        if before < most <= self._dropped:
            problem = f"No record of the last {most:,} in lane {self._lane.number} has passed the stream's filters."
            if self._stage.may_be_endless:
                raise DataError(f"{problem}\nCheck the filters, or apply so strict a one in the source itself.")
            report(f"{problem} Reading on.")
