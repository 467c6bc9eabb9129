"""Steps whose size follows a schedule over the records drawn so far in the run."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf
from typing import NamedTuple

from feedline._plan.keys import Ids
from feedline._plan.steps import FixedSteps, LastOrFill, Steps

Sizes = tuple[tuple[int, int], ...]
"""Rising numbers of records drawn, from 0, each with the size of the steps that start at or after it."""


class _Stretch(NamedTuple):
    """Consecutive steps of one size, over any number of passes."""

    steps: FixedSteps
    lap: int
    offset: int
    length: float
    """In steps. It is infinite for the last size."""


@dataclass(frozen=True)
class RampedSteps(Steps):
    """Like `first`, but each step has the size for the place where it starts. A seek costs O(sizes).

    That place is `lap * length + offset`, so it counts skipped and dropped records, and needs no history.
    """

    first: FixedSteps
    sizes: Sizes

    @property
    def parts(self) -> int:  # type: ignore[override]
        return self.first.parts

    @cached_property
    def phases(self) -> tuple[FixedSteps, ...]:
        return tuple(replace(self.first, size=size) for _, size in self.sizes)

    def at(self, lap: int, offset: int) -> FixedSteps:
        return self.phases[self._phase(lap, offset)]

    def ahead(self, lap: int, offset: int, steps: int) -> tuple[int, int]:
        if not steps:
            return self.settled(lap, offset)
        stretches = self._stretches(lap, offset)
        while steps > (stretch := next(stretches)).length:
            steps -= int(stretch.length)
        return self._after(stretch.steps, stretch.lap, stretch.offset, steps)

    def count(self, offset: int = 0) -> int | None:
        """In the first pass."""
        return self._count_until(1, offset)

    def count_in_laps(self, laps: int) -> int | None:
        return self._count_until(laps, 0)

    def start(self, lap: int, offset: int, steps: int) -> int:
        return self.stop(*self.ahead(lap, offset, steps - 1)) if steps else offset

    def stop(self, lap: int, offset: int) -> int:
        return self.at(lap, offset).stop(lap, offset)

    def micro_batch(self, lap: int, offset: int, part: int) -> tuple[Ids, int]:
        return self.at(lap, offset).micro_batch(lap, offset, part)

    @property
    def usual_size(self) -> int:
        """The last size, which the run keeps."""
        return self.sizes[-1][1]

    def records(self, steps: int) -> int:
        return self.start(0, 0, steps)

    def records_in_run(self, steps: int) -> int:
        """With last="drop" it is an upper bound."""
        return self._drawn(*self.ahead(0, 0, steps))

    def filling(self) -> LastOrFill | None:
        is_short = (0 < ((self.first.length or 0) - at) % steps.size < self.parts for steps, at in self._endings(0, 0))
        return "fill" if any(steps.size < self.parts for steps in self.phases) or any(is_short) else None

    def obstacle(self, lap: int = 0, offset: int = 0) -> str | None:
        for (drawn, _), steps in zip(self.sizes, self.phases, strict=True):
            if problem := replace(steps, length=None).obstacle():
                return f"at the key {drawn} of batch's schedule, {problem}"
        return next(filter(None, (steps.obstacle(0, at) for steps, at in self._endings(lap, offset))), None)

    def sizes_before(self, lap: int, offset: int) -> Sizes:
        """The shortest schedule for the steps that start before this place. Each key is the start of a step."""
        found: list[tuple[int, int]] = []
        for stretch in self._stretches(0, 0):
            if found and (stretch.lap, stretch.offset) >= (lap, offset):
                break
            if not found or found[-1][1] != stretch.steps.size:
                found.append((self._drawn(stretch.lap, stretch.offset), stretch.steps.size))
        return tuple(found)

    def _drawn(self, lap: int, offset: int) -> int:
        return lap * (self.first.length or 0) + offset

    def _phase(self, lap: int, offset: int) -> int:
        return bisect_right(self.sizes, (self._drawn(lap, offset), inf)) - 1

    def _stretches(self, lap: int, offset: int) -> Iterator[_Stretch]:
        """From this place on. They start where they would in one part, in which no step borrows."""
        lap, offset = self.settled(lap, offset)
        while (phase := self._phase(lap, offset)) + 1 < len(self.sizes):
            steps = self.phases[phase]
            length = _steps_until(steps, lap, offset, self.sizes[phase + 1][0])
            yield _Stretch(steps, lap, offset, length)
            lap, offset = self._after(replace(steps, parts=1), lap, offset, length)
        yield _Stretch(self.phases[-1], lap, offset, inf)

    def _after(self, steps: FixedSteps, lap: int, offset: int, count: int) -> tuple[int, int]:
        """The place after `count` of these steps. The size there, not theirs, decides if the pass has another."""
        lap, offset = steps.ahead(lap, offset, count - 1)
        return self.settled(lap, steps.stop(lap, offset))

    def _count_until(self, lap: int, offset: int) -> int | None:
        """Steps from an offset of the first pass to the start of a later one."""
        if self.first.length is None:
            return None
        end, before = self._drawn(lap, 0), (each for each in self._stretches(0, offset) if each.lap < lap)
        return int(sum(min(each.length, _steps_until(each.steps, each.lap, each.offset, end)) for each in before))

    def _endings(self, lap: int, offset: int) -> Iterator[tuple[FixedSteps, int]]:
        """Each size that reaches a pass's last two steps, and an offset from which it does."""
        if (length := self.first.length) is None:
            return
        for number, stretch in enumerate(self._stretches(lap, offset)):
            left, per_lap = stretch.steps.count(stretch.offset) or 0, stretch.steps.count() or 0
            has_borrowed = number > 0 and stretch.offset > 0 and length - stretch.offset < self.parts
            if stretch.length >= left - 1 and not has_borrowed:
                yield stretch.steps, stretch.offset
            if stretch.length - left >= max(1, per_lap - 1):
                yield stretch.steps, 0


def _steps_until(steps: FixedSteps, lap: int, offset: int, drawn: int) -> int:
    """How many steps from this place on start before `drawn` records."""
    if steps.length is None:
        return -((offset - drawn) // steps.size)
    last_lap, stop = divmod(drawn, steps.length)
    left, per_lap = steps.count(offset) or 0, steps.count() or 0
    if last_lap == lap:
        return min(left, -((offset - stop) // steps.size))
    return left + (last_lap - lap - 1) * per_lap + min(per_lap, -(-stop // steps.size))
