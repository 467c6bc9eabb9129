"""The stages that read a dataset's records: by its plan, or by blocks with no index."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import repeat
from typing import NamedTuple, Self

import numpy as np

from feedline._engine.workers import Pending
from feedline._ops.context import Result, TaskContext
from feedline._ops.reader import Reader
from feedline._ops.records import Records, Windows
from feedline._pickling import without_cached
from feedline._plan.keys import Ids
from feedline._plan.lanes import Lanes
from feedline._plan.order import Order, Picks
from feedline._records.needs import Needs
from feedline._sources.source import ROW_BITS, Unindexed
from feedline._storage import heartbeat
from feedline._streams.mapped import Chunk, Chunked, Plan, Planned
from feedline._streams.stage import Cursor, Lane
from feedline._streams.work import StreamWork
from feedline._workers.task import Task

_NEARLY_THROUGH = 0.75  # Of a window, at which the next one is fetched.
_LARGE_BYTES = 1 << 20  # In one lane. Part of the order.


@dataclass(frozen=True, eq=False)
class Reading(Chunked):
    reader: Reader
    """The source alone. Its operations are in `chain`."""
    used: Needs | None = field(default=None, kw_only=True)
    """The fields that later stages use of its results, if not all."""

    def narrowed(self, used: Needs) -> Self:
        return replace(self, used=used)

    def input(self, chunk: Chunk, work: StreamWork) -> Records:
        return self.reader.records.narrowed(needs) if (needs := self.chain.needs(self.used)) else self.reader.records

    def locate(self, number: int, epoch: int) -> str:
        return self.reader.locate(Picks.at(np.array([number]), epoch), 0)

    def planned(self, picks: Picks, cursors: Iterable[Cursor], lane: Lane) -> Planned:
        stage = lane.shared.number(self)
        origins = zip(repeat(stage), picks.ids.tolist(), picks.epochs.tolist(), repeat(()))
        return Planned(Chunk(stage, picks), cursors, origins)


@dataclass(frozen=True, eq=False)
class FromPlan(Reading):
    """Lane `l` takes the positions `l`, `l + lanes` and so on. Its cursor counts them."""

    order: Order

    @property
    def is_endless(self) -> bool:
        return self.order.passes is None

    def plan(self, lane: Lane, cursor: Cursor) -> Plan:
        taken: int = cursor or 0

        def plan(size: int) -> Planned | None:
            nonlocal taken
            positions = np.arange(taken, taken + size) * lane.lanes + lane.number
            positions = positions if self.order.length is None else positions[positions < self.order.length]
            if not len(positions):
                return None
            taken += len(positions)
            picks = self.order.resolve(Picks.at(positions, lane.lap))
            if lane.shared.config.is_local:
                self.reader.prefetch(picks)
            return self.planned(picks, range(taken - len(positions) + 1, taken + 1), lane)

        return plan

    def windows(self) -> Iterator[Windows]:
        return self.reader.records.windows(self.order)

    def __str__(self) -> str:
        return f"<{self.order.length} {self.reader.records.full_fingerprint()}> {self.order} {self.order.seed}"


class _CountBlocks(NamedTuple):
    """A request for the number of records in each of some blocks."""

    stage: int
    blocks: list[int]

    def run(self, work: StreamWork, context: TaskContext) -> Result:
        count = work.stages[self.stage].blocks.count
        return Result([heartbeat.while_calling(context.workspace.beat, count, n) for n in self.blocks], 0, 0, {}, ())

    def locate(self, work: StreamWork, index: int) -> str:
        return " or ".join(map(work.stages[self.stage].blocks.name, self.blocks))


@dataclass(frozen=True, eq=False)
class FromBlocks(Reading):
    """Lanes of equal bytes. A block that two lanes share gives each the same share of its records as of its bytes."""

    lanes: int
    window: int
    seed: int | None

    @property
    def blocks(self) -> Unindexed:
        assert isinstance(self.reader.source, Unindexed)
        return self.reader.source

    @property
    def is_large(self) -> bool:
        return len(self.blocks.sizes) >= self.lanes and int(self.blocks.sizes.sum()) >= self.lanes * _LARGE_BYTES

    @cached_property
    def layout(self) -> Lanes:
        return Lanes(self.blocks.sizes, self.lanes, self.window, self.seed)

    def plan(self, lane: Lane, cursor: Cursor) -> Plan:
        return _WindowPlan(self, lane, *(cursor or (0, 0)))

    def windows(self) -> Iterator[Windows]:
        yield Windows(self.lanes, self.window, self.blocks.cache_bytes)

    __getstate__ = without_cached

    def __str__(self) -> str:
        return f"<{self.blocks.fingerprint()}>" + (
            f".shuffle({self.seed}, {self.window})" if self.seed is not None else ""
        )


class _WindowPlan:
    """Plans one lane's chunks, window by window. The cursor is a window's number, and the records taken from it."""

    def __init__(self, stage: FromBlocks, lane: Lane, window: int, taken: int) -> None:
        self._stage, self._lane, self._window, self._taken = stage, lane, window, taken
        self._route = stage.layout.route(lane.number, lane.lap)
        self._counting: dict[int, Pending] = {}
        self._open: tuple[Ids, Ids] | None = None
        """The id of the first record of each part of the window, and the records before each part."""
        self._fetch(window)

    def __call__(self, size: int) -> Planned | None:
        while self._window < len(self._route.edges) - 1:
            firsts, bounds = self._open = self._open or self._counted()
            places, total = np.arange(self._taken, min(self._taken + size, bounds[-1])), int(bounds[-1])
            self._taken += len(places)
            if self._taken >= _NEARLY_THROUGH * total:
                self._fetch(self._window + 1)
            if len(places):
                rows = self._stage.layout.within(self._lane.number, self._lane.lap, self._window, places, total)
                parts = bounds.searchsorted(rows, "right") - 1
                picks = Picks.at(firsts[parts] + rows - bounds[parts], self._lane.lap)
                return self._stage.planned(picks, zip(repeat(self._window), (places + 1).tolist()), self._lane)
            self._window, self._taken, self._open = self._window + 1, 0, None
        return None

    def _parts(self, window: int) -> slice:
        return slice(*self._route.edges[window : window + 2].tolist())

    def _fetch(self, window: int) -> None:
        if window not in self._counting and window < len(self._route.edges) - 1:
            blocks = self._route.blocks[self._parts(window)]
            if self._lane.shared.config.is_local:
                self._stage.blocks.prefetch(blocks << ROW_BITS)
            request = _CountBlocks(self._lane.shared.number(self._stage), blocks.tolist())
            self._counting[window] = self._lane.shared.workers.submit(Task(request))

    def _counted(self) -> tuple[Ids, Ids]:
        blocks, starts, stops = (column[self._parts(self._window)] for column in self._route[:3])
        counts, sizes = np.array(self._counting.pop(self._window)().value, object), self._stage.blocks.sizes[blocks]
        low, high = ((counts * edge // sizes).astype(np.int64) for edge in (starts, stops))
        return (blocks << ROW_BITS) + low, np.concatenate([[0], np.cumsum(high - low)])
