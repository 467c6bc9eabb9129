"""The stages that read a dataset's records: by its plan, or by blocks with no index."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from feedline._indexed.mix import identity_of_records
from feedline._ops.context import Run
from feedline._ops.reader import Reader
from feedline._pickling import without_cached
from feedline._plan.keys import Ids
from feedline._plan.lanes import Lanes
from feedline._plan.order import AsStored, Order, Picks
from feedline._sources.source import ROW_BITS, Unindexed
from feedline._storage import heartbeat
from feedline._streams.crew import Stages
from feedline._streams.mapped import Chunk, Chunked, Supply
from feedline._streams.stage import Cursor, Lane
from feedline._workers.workspace import Workspace

_NEARLY_THROUGH = 0.75  # Of a window, at which the next one is fetched.
_DEAR_BYTES = 1 << 20  # In one lane. Part of the order.


@dataclass(frozen=True, eq=False)
class Reading(Chunked):
    reader: Reader
    """Has no operations: those are in `chain`."""

    def read(self, chunk: Chunk, places: list[int], run: Run) -> Sequence[Any]:
        return self.reader.read(chunk.picks[np.array(places)], run, AsStored(None))

    def locate(self, number: int, epoch: int) -> str:
        return self.reader.locate(Picks.at(np.array([number]), epoch), 0)

    def _chunk(self, picks: Picks, lane: Lane) -> Chunk:
        stage = lane.crew.number(self)
        return Chunk(picks, [(stage, *pick) for pick in zip(picks.ids.tolist(), picks.epochs.tolist(), strict=True)])


@dataclass(frozen=True, eq=False)
class FromPlan(Reading):
    """Lane `l` takes the positions `l`, `l + lanes` and so on. Its cursor counts them."""

    order: Order

    @property
    def is_endless(self) -> bool:
        return self.order.passes is None

    def supply(self, lane: Lane, cursor: Cursor) -> Supply:
        taken: int = cursor or 0

        def supply(size: int) -> tuple[Chunk, range] | None:
            nonlocal taken
            positions = np.arange(taken, taken + size) * lane.lanes + lane.number
            positions = positions if self.order.length is None else positions[positions < self.order.length]
            if not len(positions):
                return None
            taken += len(positions)
            picks = self.order.resolve(Picks.at(positions, lane.lap))
            if lane.crew.is_here:
                self.reader.prefetch(picks)
            return self._chunk(picks, lane), range(taken - len(positions) + 1, taken + 1)

        return supply

    def __str__(self) -> str:
        return f"<{self.order.length} {identity_of_records(self.reader.source)}> {self.order} {self.order.seed}"


class _Count(NamedTuple):
    blocks: list[int]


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
    def is_local(self) -> bool:
        return len(self.blocks.sizes) >= self.lanes and int(self.blocks.sizes.sum()) >= self.lanes * _DEAR_BYTES

    @cached_property
    def layout(self) -> Lanes:
        return Lanes(self.blocks.sizes, self.lanes, self.window, self.seed)

    def supply(self, lane: Lane, cursor: Cursor) -> Supply:
        return _Windows(self, lane, *(cursor or (0, 0)))

    def work(self, order: Any, workspace: Workspace, stages: Stages) -> Any:
        if not isinstance(order, _Count):
            return super().work(order, workspace, stages)
        return [heartbeat.while_calling(workspace.beat, self.blocks.count, block) for block in order.blocks]

    def locate_in(self, order: Any, place: int, stages: Stages) -> str:
        if isinstance(order, _Count):
            return " or ".join(self.blocks.name(block) for block in order.blocks)
        return super().locate_in(order, place, stages)

    def trials(self, order: Any) -> dict[int, Any]:
        return {} if isinstance(order, _Count) else super().trials(order)

    __getstate__ = without_cached

    def __str__(self) -> str:
        return f"<{self.blocks.fingerprint()}>" + (
            f".shuffle({self.seed}, {self.window})" if self.seed is not None else ""
        )


class _Windows:
    """One lane's way through its windows. The cursor is a window, and the records taken from it."""

    def __init__(self, stage: FromBlocks, lane: Lane, window: int, taken: int) -> None:
        self._stage, self._lane, self._window, self._taken = stage, lane, window, taken
        self._route = stage.layout.route(lane.number, lane.lap)
        self._counting: dict[int, Callable[[], list[int]]] = {}
        self._open: tuple[Ids, Ids] | None = None
        """The id of the first record of each part of the window, and the records before each part."""
        self._fetch(window)

    def __call__(self, size: int) -> tuple[Chunk, list[Cursor]] | None:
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
                return self._stage._chunk(picks, self._lane), [(self._window, place + 1) for place in places.tolist()]
            self._window, self._taken, self._open = self._window + 1, 0, None
        return None

    def _parts(self, window: int) -> slice:
        return slice(*self._route.edges[window : window + 2].tolist())

    def _fetch(self, window: int) -> None:
        if window not in self._counting and window < len(self._route.edges) - 1:
            blocks = self._route.blocks[self._parts(window)]
            if self._lane.crew.is_here:
                self._stage.blocks.prefetch(blocks << ROW_BITS)
            self._counting[window] = self._lane.crew.submit(self._stage, _Count(blocks.tolist()))

    def _counted(self) -> tuple[Ids, Ids]:
        blocks, starts, stops = (column[self._parts(self._window)] for column in self._route[:3])
        counts, sizes = np.array(self._counting.pop(self._window)(), object), self._stage.blocks.sizes[blocks]
        low, high = ((counts * edge // sizes).astype(np.int64) for edge in (starts, stops))
        return (blocks << ROW_BITS) + low, np.concatenate([[0], np.cumsum(high - low)])
