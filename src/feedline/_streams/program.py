"""The planner for a `Stream`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from feedline._engine.feed import Feed
from feedline._engine.program import Program, Runtime
from feedline._errors import StateError, is_count
from feedline._indexed.mix_state import DAMAGED
from feedline._ops.context import Cursors
from feedline._plan.keys import derive
from feedline._plan.order import AsStored, Picks, Seeded
from feedline._plan.schedule import Position, Schedule
from feedline._ranks import Collective
from feedline._streams.feed import StreamFeed, furthest
from feedline._streams.mapped import Chunked
from feedline._streams.mix_resume import has_changed
from feedline._streams.mixed import Mixed
from feedline._streams.one_pass import OnePass
from feedline._streams.stage import Stage


@dataclass(frozen=True)
class StreamProgram(Program):
    stage: Stage
    lanes: int
    seed: int | None
    mix_changed_at: Position | None = None
    """Where a resume has changed a mix. Records before it cannot be found again by reading."""
    is_planned = False

    @property
    def is_endless(self) -> bool:
        return self.stage.is_endless

    def schedule(self, shard: int = 0, shards: int = 1, accumulate: int = 1, limit: int | None = None) -> Schedule:
        """Position `p` is the next record of lane `p % lanes`. The schedule has no end, since only reading finds it."""
        order = AsStored(None, self.lanes)
        steps = self.batching.grouping.steps(order, shards * accumulate)
        return Schedule(order if self.seed is None else Seeded(order, self.seed), steps, shard, accumulate, 1, limit)

    def open(self, schedule: Schedule, runtime: Runtime) -> Feed:
        root = self.stage if schedule.limit is None else self.stage.cycling()
        feed = runtime.deliver(StreamFeed(root, self.lanes, self.batching, schedule, runtime, self.mix_changed_at))
        if root.is_endless:
            return feed
        return OnePass(feed, schedule, self.lanes, self.batching.grouping.last == "drop", runtime.ranks)

    def identity(self) -> dict[str, Any]:
        return {"seed": self.seed, "records": None, "fingerprint": "", "order": f"{self.stage}, in {self.lanes} lanes"}

    def mix_state(self) -> Any:
        """Each mix's parts and then, if a resume has changed one, the lap and offset at which it did."""
        change = self.mix_changed_at
        return [*(mix.describe() for mix in self._mixes), *([[change.lap, change.offset]] if change else [])] or None

    def restored(self, mix_state: Any, position: Position, cursors: Cursors) -> Self:
        """A mix's cursors go by its sources' names, so they hold under any weights."""
        if not self._mixes:
            return self
        match mix_state:
            case [*saved, [lap, offset]] if saved and is_count(lap) and is_count(offset):
                changed_at: Position | None = Position(0, 0, lap, offset)
            case [*saved] if saved:
                changed_at = None
            case _:
                raise StateError(DAMAGED)
        is_changed = has_changed(self.stage, self.lanes, saved, position, cursors)
        return replace(self, mix_changed_at=position if is_changed else changed_at)

    def gather_cursors(self, ours: Cursors, ranks: Collective) -> Cursors:
        return furthest(item for theirs in ranks.gather(ours) for item in theirs.items())

    def locator(self) -> Callable[[Picks, int], str]:
        raise TypeError("A stream's steps depend on the bytes, so only reading tells them.\nLoop over the loader.")

    def as_part_of_mix(self) -> Stage:
        """Its stages, without end, and each keeping this stream's seed for its draws."""

        def seeded(stage: Stage) -> Stage:
            stage = stage.with_parents(seeded)
            if isinstance(stage, Chunked):
                return replace(stage, own_seed=derive(stage.own_seed, self.seed or 0))
            return stage

        return seeded(self.stage).cycling()

    @cached_property
    def _mixes(self) -> list[Mixed]:
        return [stage for stage in self.stage.walk() if isinstance(stage, Mixed)]
