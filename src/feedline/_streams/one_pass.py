"""How ranks agree where one pass over a stream ends."""

from math import gcd

from feedline._engine.feed import Feed, FeedWrapper, NoStepLeft
from feedline._errors import DataError
from feedline._ops.context import Result
from feedline._plan.schedule import Position, Schedule
from feedline._ranks import Collective
from feedline._streams.stage import nothing_passes

Step = tuple[Position, list[Result]]

_NO_FULL_STEP = (
    'The stream yields no full step, and last="drop" keeps no other.\n'
    'Check the paths and filters, or use a smaller batch, last="keep" or steps=.'
)


class OnePass(FeedWrapper):
    """Skips steps that are empty on all shards, and ends the epoch when such steps in a row have covered every lane.

    The ranks sum one flag a step to learn that. With no group, a shard that has run out reads the other shards' lanes
    itself. It also does so at the start of a loop, which may be a peek by one rank alone. It works a step ahead, so
    that the last batch is known to be the last. With `drops`, a step counts only if every shard's part is full.
    """

    def __init__(self, inner: Feed, schedule: Schedule, lanes: int, drops: bool, ranks: Collective | None) -> None:
        super().__init__(inner)
        self._schedule, self._drops, self._ranks = schedule, drops, ranks
        sizes = [steps.usual_size for steps in schedule.steps.phases]
        # A full step needs all its lanes, so with `drops` each set of lanes that a step can have must be tried.
        self._steps_a_round = max(lanes // gcd(lanes, n) if drops and n < lanes else -(-lanes // n) for n in sizes)
        self._expected: Position | None = None
        self._current: Step | None = None
        self._next: Step | None = None

    def take(self, position: Position) -> Result:
        is_start, self._expected = position != self._expected, None
        if is_start or position.micro == 0:
            self._current = self._find(position._replace(micro=0), alone=True) if is_start else self._next
            if self._current is None and self._drops and position.offset:
                raise NoStepLeft  # The state was saved with smaller steps, or with a short one still to come.
            if self._current is None:
                raise DataError(_NO_FULL_STEP) if self._drops else nothing_passes()
            self._next = self._find(self._schedule.ahead(self._current[0], 1), alone=is_start)
        assert self._current is not None
        start, batches = self._current
        if position.micro + 1 < len(batches):
            self._expected = start._replace(micro=position.micro + 1)
        else:
            self._expected = self._next[0] if self._next else Position(start.epoch, start.step + 1, start.lap + 1, 0)
        return batches[position.micro]._replace(following=self._expected)

    def _find(self, start: Position, alone: bool) -> Step | None:
        skipped = []
        for position in (self._schedule.ahead(start, steps) for steps in range(self._steps_a_round)):
            batches = [self.inner.take(position._replace(micro=micro)) for micro in range(self._schedule.accumulate)]
            skipped += [skip for result in batches for skip in result.skipped]
            flag = any(self._is_notable(result) for result in batches)
            if alone or self._ranks is None:
                flag = flag or any(map(self._is_notable, self.other_shards(position)))
            else:
                flag = bool(self._ranks.sum(int(flag)))
            if flag != self._drops:
                return position, [
                    result._replace(skipped=() if micro else skipped) for micro, result in enumerate(batches)
                ]
        return None

    def _is_notable(self, result: Result) -> bool:
        """Whether this micro-batch alone settles if the step counts."""
        return (result.records > 0) != self._drops
