"""One shard's way through the epochs: where it starts, what comes next, and which records that is."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from feedline._plan.keys import Ids
from feedline._plan.order import Order, Picks
from feedline._plan.steps import Steps

_PLANNED_AT_ONCE = 8192  # Records. NumPy's cost for each call would swamp the planning of one small micro-batch.
_ENDLESS_LAPS = 1 << 32


class Position(NamedTuple):
    """Where a micro-batch is in the run. It is the same on every shard."""

    epoch: int
    step: int
    """The number of whole steps before it in the epoch."""
    lap: int
    """The pass over the data. It equals the epoch, unless `steps=` or a repeat of the batches sets them apart."""
    offset: int
    """Where its step starts in the lap."""
    micro: int = 0
    """Micro-batches before it in this shard's part of the step."""


class MicroBatch(NamedTuple):
    """The planned records of one micro-batch."""

    position: Position
    picks: Picks
    real: int
    """How many of the picks, from the front, are not padding."""


@dataclass(frozen=True)
class Schedule:
    """One shard's micro-batches in every epoch. It is pure arithmetic, so any position is reached in constant time."""

    order: Order
    steps: Steps
    shard: int = 0
    accumulate: int = 1
    laps: int | None = 1
    """Passes over the data in an epoch; None for no end."""
    limit: int | None = None
    """Steps in an epoch, in place of `laps`."""

    @property
    def shards(self) -> int:
        return self.steps.parts // self.accumulate

    @property
    def steps_per_epoch(self) -> int | None:
        if self._is_empty:
            return 0
        if self.limit is not None:
            return self.limit
        return None if self.laps is None else self.steps.count_in_laps(self.laps)

    def at(self, epoch: int, step: int = 0) -> Position:
        """Where this step starts in an unbroken run."""
        if self.limit is None:
            return self.ahead(Position(epoch, 0, self._first_lap(epoch), 0), step)
        return self.ahead(Position(epoch, -epoch * self.limit, 0, 0), epoch * self.limit + step)

    def ahead(self, position: Position, steps: int) -> Position:
        """The start of the step that lies this many after the one at `position`."""
        epoch, step, lap, offset, _ = position
        return Position(epoch, step + steps, *self.steps.ahead(lap, offset, steps))

    def skipped(self, position: Position, steps: int) -> Position:
        """Like `ahead`, over the ends of epochs too: the position that delivering so many steps would leave."""
        target, per_epoch = self.ahead(position, steps), self.steps_per_epoch
        if not per_epoch or (beyond := steps - self._steps_left(position)) <= 0:
            return target
        epochs, step = divmod(beyond - 1, per_epoch)
        return target._replace(epoch=position.epoch + 1 + epochs, step=step + 1)

    def settled(self, position: Position) -> Position:
        """The position itself, or the start of the next lap if no step is left in its own."""
        lap, offset = self.steps.settled(position.lap, position.offset)
        return position._replace(lap=lap, offset=offset)

    def after(self, position: Position) -> Position:
        """The next position in the same epoch, which may be its end."""
        epoch, step, lap, offset, micro = position
        if micro + 1 < self.accumulate:
            return Position(epoch, step, lap, offset, micro + 1)
        return Position(epoch, step + 1, *self.steps.settled(lap, self.steps.stop(lap, offset)))

    def following(self, position: Position) -> Position:
        """The next micro-batch's position, which may lie in the next epoch."""
        position = self.after(position)
        return next_epoch(position) if self.is_end(position) else position

    def positions(self, position: Position) -> Iterator[Position]:
        """Every position from `position` on, across the ends of epochs."""
        while True:
            yield position
            position = self.following(position)

    def is_end(self, position: Position) -> bool:
        if self.limit is not None:
            return position.step >= self.limit
        return position.lap >= self._first_lap(position.epoch + 1) or self._is_empty

    def batches(self, position: Position) -> Iterator[MicroBatch]:
        """This shard's micro-batches from `position` on, across the ends of epochs."""
        return self._resolved(self._walk(position))

    def many_batches(self, position: Position) -> list[MicroBatch]:
        """The next micro-batches from `position` on, as many as are worth planning at once."""
        return next(self._groups(self._walk(position), _PLANNED_AT_ONCE))

    def step_batches(self, position: Position) -> Iterator[MicroBatch]:
        """The micro-batches of all shards in one step, in order."""
        return self._resolved((position, part) for part in range(self.steps.parts))

    def step_sizes(self, position: Position) -> list[int]:
        """The records in each micro-batch of one step over all shards, padding aside."""
        return [self.steps.size_of(position.lap, position.offset, part) for part in range(self.steps.parts)]

    def records_per_epoch(self) -> int:
        """The number of records in epoch 0 over all shards. The epoch must have an end."""
        return self.steps.records_in_run(self.steps_per_epoch or 0)

    def delivered(self, position: Position) -> Iterator[Ids]:
        """The real records' indexes over all laps to the epoch's end, ordered as if each micro-batch were gathered."""
        while not self.is_end(position):
            for part in range(position.micro, self.steps.parts, self.accumulate):
                indexes, real = self.steps.micro_batch(position.lap, position.offset, part)
                yield self.order.ranks(indexes[:real], position.lap) + position.lap * (self.order.length or 0)
            position = self.after(position)

    @cached_property
    def _is_empty(self) -> bool:
        return self.steps.count() == 0

    def _steps_left(self, position: Position) -> int:
        """In an epoch that has an end. After a change of split, they need not add up to `steps_per_epoch`."""
        if self.limit is not None:
            return self.limit - position.step
        later_laps = self._first_lap(position.epoch + 1) - position.lap - 1
        return (self.steps.count(position.offset) or 0) + later_laps * (self.steps.count() or 0)

    def _first_lap(self, epoch: int) -> int:
        return epoch * (self.laps or _ENDLESS_LAPS)

    def _walk(self, position: Position) -> Iterator[tuple[Position, int]]:
        return ((at, self.shard * self.accumulate + at.micro) for at in self.positions(position))

    def _resolved(self, parts: Iterable[tuple[Position, int]]) -> Iterator[MicroBatch]:
        return chain.from_iterable(self._groups(parts, 1))

    def _groups(self, parts: Iterable[tuple[Position, int]], wanted: int) -> Iterator[list[MicroBatch]]:
        """Plans micro-batches in groups. The first group has about `wanted` records, and later ones more."""
        group: list[tuple[Position, Ids, int]] = []
        records = 0
        for position, part in parts:
            indexes, real = self.steps.micro_batch(position.lap, position.offset, part)
            group.append((position, indexes, real))
            records += len(indexes)
            if records >= wanted:
                yield self._resolve(group)
                group, records, wanted = [], 0, min(4 * records, _PLANNED_AT_ONCE)
        if group:
            yield self._resolve(group)

    def _resolve(self, group: list[tuple[Position, Ids, int]]) -> list[MicroBatch]:
        laps = np.repeat([position.lap for position, _, _ in group], [len(indexes) for _, indexes, _ in group])
        picks = self.order.find(Picks.at(np.concatenate([indexes for _, indexes, _ in group]), laps))
        stop = 0
        return [
            MicroBatch(position, picks[stop : (stop := stop + len(indexes))], real) for position, indexes, real in group
        ]


def next_epoch(end: Position) -> Position:
    """The start of the epoch that follows the one that ends at `end`."""
    return Position(end.epoch + 1, 0, end.lap, end.offset)
