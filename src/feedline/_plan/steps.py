"""Cutting one pass over the data into steps, and each step into micro-batches."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from feedline._plan.keys import Ids

Last = Literal["keep", "drop", "pad"]
LastOrFill = Last | Literal["fill"]


def cut(size: int, parts: int, part: int) -> range:
    """Positions of one of `parts` contiguous cuts of a step. Cuts differ by at most one record."""
    return range(size * part // parts, size * (part + 1) // parts)


class Steps(ABC):
    """The steps of one pass, each in `parts` micro-batches.

    An offset counts what has been consumed of the pass. It does not depend on `parts`, and any offset can start a
    step, so a job can resume under another split.
    """

    parts: int

    @abstractmethod
    def count(self, offset: int = 0) -> int | None:
        """Steps from `offset` to the end of the pass, or None if it has no end."""

    def count_in_laps(self, laps: int) -> int | None:
        """Steps in the run's first `laps` passes."""
        return (per_lap := self.count()) and per_lap * laps

    @property
    def phases(self) -> Sequence["Steps"]:
        """The rules for steps that follow one another in a run. Only a ramp has several."""
        return (self,)

    def at(self, lap: int, offset: int) -> "Steps":
        """The one of `phases` that holds at this place."""
        return self

    def settled(self, lap: int, offset: int) -> tuple[int, int]:
        """The place itself, or the start of the next lap if no step is left in its own."""
        return (lap + 1, 0) if self.at(lap, offset).count(offset) == 0 else (lap, offset)

    def ahead(self, lap: int, offset: int, steps: int) -> tuple[int, int]:
        """The lap and offset of the step that lies this many after the one at `offset`, over the ends of passes."""
        left, per_lap = self.count(offset), self.count()
        if left is None or not per_lap or steps < left:
            return lap, self.start(lap, offset, steps)
        laps, within = divmod(steps - left, per_lap)
        return lap + 1 + laps, self.start(lap + 1 + laps, 0, within)

    @abstractmethod
    def start(self, lap: int, offset: int, steps: int) -> int:
        """The offset of the step that lies this many after the one at `offset`."""

    def stop(self, lap: int, offset: int) -> int:
        """The offset after the step that starts at `offset`."""
        return self.start(lap, offset, 1)

    @abstractmethod
    def micro_batch(self, lap: int, offset: int, part: int) -> tuple[Ids, int]:
        """Positions in one part of the step at `offset`, and how many of them, from the front, are not padding."""

    @property
    @abstractmethod
    def usual_size(self) -> int:
        """The records in a step, on average where that varies."""

    @abstractmethod
    def records(self, steps: int) -> int:
        """The real records in a pass's first `steps` steps. It is an estimate if each pass has its own sizes."""

    def records_in_run(self, steps: int) -> int:
        """The real records in a run's first `steps` steps, over the ends of passes."""
        per_lap = self.count()
        laps, rest = divmod(steps, per_lap) if per_lap else (0, steps)
        return laps * self.records(per_lap or 0) + self.records(rest)

    def size_of(self, lap: int, offset: int, part: int) -> int:
        return self.micro_batch(lap, offset, part)[1]

    def filling(self) -> LastOrFill | None:
        """The `last` that gives every micro-batch a record by adding marked copies, if some would lack one."""
        return "pad" if self.obstacle() else None

    @abstractmethod
    def obstacle(self, lap: int = 0, offset: int = 0) -> str | None:
        """Why the steps from `offset` on cannot give every micro-batch a record, if they cannot."""


@dataclass(frozen=True)
class FixedSteps(Steps):
    """Steps of `size` records out of `length`. Offsets count records."""

    length: int | None
    size: int
    last: LastOrFill
    """Adapters use "fill": like "keep", but an empty micro-batch gets one copy instead of borrowing a record."""
    parts: int
    lanes: int = 1
    period: int | None = None
    """The number of positions after which the lanes start again, if one pass follows another."""

    def count(self, offset: int = 0) -> int | None:
        if self.length is None:
            return None
        whole, remainder = divmod(self.length - offset, self.size)
        return whole + (remainder > 0 and self.last != "drop")

    def start(self, lap: int, offset: int, steps: int) -> int:
        return self.stop(lap, offset + (steps - 1) * self.size) if steps else offset

    def stop(self, lap: int, offset: int) -> int:
        stop = offset + self.size
        if self.length is None:
            return stop
        if self.last == "keep" and 0 < self.length - stop < self.parts:
            return self.length - self.parts  # The last step borrows from this one.
        return min(stop, self.length)

    def micro_batch(self, lap: int, offset: int, part: int) -> tuple[Ids, int]:
        real = self.stop(lap, offset) - offset
        indexes = cut(max(self.size if self.last == "pad" else real, self.parts), self.parts, part)
        if self.lanes > 1:
            slots = np.arange(indexes.start, indexes.stop) % real
            return self._by_lane(offset, real, slots), len(indexes) - len(range(max(real, indexes.start), indexes.stop))
        if indexes.stop <= real:
            return np.arange(offset + indexes.start, offset + indexes.stop), len(indexes)
        return offset + np.arange(indexes.start, indexes.stop) % real, max(0, real - indexes.start)

    def _by_lane(self, offset: int, size: int, slots: Ids) -> Ids:
        """The positions in these slots of a step that is sorted by lane."""
        firsts = (np.arange(self.lanes) - (offset % self.period if self.period else offset)) % self.lanes
        counts = -((firsts - size) // self.lanes)
        ends = np.cumsum(counts)
        lanes = ends.searchsorted(slots, "right")
        return np.asarray(offset + firsts[lanes] + (slots - (ends - counts)[lanes]) * self.lanes)

    @property
    def usual_size(self) -> int:
        return self.size

    def records(self, steps: int) -> int:
        return self.start(0, 0, steps)

    def filling(self) -> LastOrFill | None:
        return "fill" if 0 < (self.length or 0) % self.size < self.parts or self.size < self.parts else None

    def obstacle(self, lap: int = 0, offset: int = 0) -> str | None:
        if self.last in ("pad", "fill"):
            return None
        if self.size < self.parts:
            return (
                f"a step of {self.size} records cannot fill {self.parts} micro-batches (shards times accumulate).\n"
                f'Use batch({self.parts}) or more, batch(per_shard=...), or last="pad".'
            )
        if self.last == "drop" or self.length is None:
            return None
        whole, remainder = divmod(self.length - offset, self.size)
        if 0 < remainder < self.parts and (whole == 0 or self.size + remainder < 2 * self.parts):
            return (
                f"the epoch's last {remainder} records cannot fill {self.parts} micro-batches (shards times "
                "accumulate), and no step before them has enough to lend.\n"
                'Use last="pad" to fill the step with marked copies, or last="drop" to leave them out.'
            )
        return None
