"""The planner for a `Dataset`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

from feedline._engine.feed import Feed
from feedline._engine.program import Program, Runtime
from feedline._indexed.feed import DatasetFeed
from feedline._indexed.mix import Mix
from feedline._indexed.work import BatchWork
from feedline._ops.chain import Split
from feedline._ops.context import Cursors
from feedline._ops.operation import Target
from feedline._ops.reader import Reader
from feedline._plan.lanes import Windowed
from feedline._plan.order import Order, Picks, Repeated
from feedline._plan.schedule import Position, Schedule


@dataclass(frozen=True)
class DatasetProgram(Program):
    reader: Reader
    order: Order
    is_planned = True

    @property
    def work(self) -> BatchWork:
        return BatchWork(self.reader, self.order, self.batching)

    @property
    def is_endless(self) -> bool:
        return self.order.passes is None or self.batching.laps is None

    @property
    def needs_shuffle(self) -> bool:
        """A mix leaves shuffling to its sources."""
        return self.order.seed is None and not self.is_endless and not isinstance(self.reader.source, Mix)

    @property
    def lanes(self) -> int | None:
        """The number of lanes that a windowed shuffle has fixed, if one has."""
        order = self.order
        while isinstance(order, Repeated):
            order = order.parent
        return order.lanes if isinstance(order, Windowed) or order.lanes > 1 else None

    def schedule(self, shard: int = 0, shards: int = 1, accumulate: int = 1, limit: int | None = None) -> Schedule:
        steps = self.batching.grouping.steps(self.order, shards * accumulate)
        return Schedule(self.order, steps, shard, accumulate, self.batching.laps, limit)

    def open(self, schedule: Schedule, runtime: Runtime) -> Feed:
        return runtime.deliver(DatasetFeed(self.work, schedule, runtime))

    def identity(self) -> dict[str, Any]:
        size, fingerprint = self.reader.records.epoch_size(), self.reader.records.fingerprint()
        return {"seed": self.order.seed, "records": size, "fingerprint": fingerprint, "order": str(self.order)}

    @property
    def record_inputs(self) -> str | None:
        return self.reader.records.record_inputs

    @property
    def pairs_records(self) -> bool:
        return self.reader.pairs_records

    def mix_state(self) -> Any:
        return self.reader.records.mix_state()

    @property
    def mix_has_changed(self) -> bool:
        return isinstance(self.reader.source, Mix) and self.reader.source.phase.start > 0

    def restored(self, mix_state: Any, position: Position, cursors: Cursors) -> Self:
        records = self.reader.records.restored(mix_state, position, self.order)
        return self if records is None else replace(self, reader=replace(self.reader, source=records))

    def locator(self) -> Callable[[Picks, int], str]:
        return self.reader.locate

    def split(self, target: Target) -> tuple[Self, Split] | None:
        if (split := self.reader.chain.split(target)) is None:
            return None
        after = (*split.after, *self.batching.collate.operations, *self.batching.chain.operations)
        return replace(self, reader=replace(self.reader, chain=split.host)), split._replace(after=after)
