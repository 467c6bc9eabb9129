"""How ranks agree where one pass over a stream ends."""

from collections.abc import Callable, Iterable

from feedline._engine.feed import Feed
from feedline._errors import DataError
from feedline._ops.context import Made
from feedline._plan.schedule import Position, Schedule
from feedline._streams.stage import nothing_passes

Step = tuple[Position, list[Made]]

_NO_FULL_STEP = (
    'The stream yields no full step, and last="drop" keeps no other.\n'
    'Check the paths and filters, or use a smaller batch, last="keep" or steps=.'
)


class OnePass(Feed):
    """Passes over steps that no shard has a record in, and ends once every lane has had its turn in such steps.

    Ranks tell each other with one flag a step, through `on_any_rank`. Without that, a shard that has run dry reads the
    `others`' lanes itself. So it does at a loop's start, which may be a peek by one rank alone. It works a step ahead,
    so that the last batch is known to be the last. With `drops`, a step counts only if every shard's part is full.
    """

    def __init__(
        self,
        feed: Feed,
        schedule: Schedule,
        lanes: int,
        drops: bool,
        others: Callable[[Position], Iterable[Made]],
        on_any_rank: Callable[[bool], bool] | None,
    ) -> None:
        self._feed, self._schedule, self._drops, self._others, self._on_any_rank = (
            feed,
            schedule,
            drops,
            others,
            on_any_rank,
        )
        self._turn = -(-lanes // schedule.steps.usual_size)
        self._expected: Position | None = None
        self._current: Step | None = None
        self._next: Step | None = None

    def take(self, position: Position) -> Made:
        is_start, self._expected = position != self._expected, None
        if is_start or position.micro == 0:
            self._current = self._find(position._replace(micro=0), alone=True) if is_start else self._next
            if self._current is None:
                raise DataError(_NO_FULL_STEP) if self._drops else nothing_passes()
            self._next = self._find(self._schedule.ahead(self._current[0], 1), alone=is_start)
        assert self._current is not None
        start, batches = self._current
        if position.micro + 1 < len(batches):
            self._expected = start._replace(micro=position.micro + 1)
        else:
            self._expected = self._next[0] if self._next else Position(start.epoch, start.step + 1, start.lap + 1, 0)
        made = batches[position.micro]
        assert made.place is not None
        return made._replace(place=made.place._replace(following=self._expected))

    def close(self) -> None:
        self._feed.close()

    def _find(self, start: Position, alone: bool) -> Step | None:
        skipped = []
        for position in (self._schedule.ahead(start, steps) for steps in range(self._turn)):
            batches = [self._feed.take(position._replace(micro=micro)) for micro in range(self._schedule.accumulate)]
            skipped += [skip for made in batches for skip in made.skipped]
            flag = any(self._is_notable(made) for made in batches)
            if alone or self._on_any_rank is None:
                flag = flag or any(map(self._is_notable, self._others(position)))
            else:
                flag = self._on_any_rank(flag)
            if flag != self._drops:
                return position, [made._replace(skipped=() if micro else skipped) for micro, made in enumerate(batches)]
        return None

    def _is_notable(self, made: Made) -> bool:
        """Whether this micro-batch alone settles if the step counts."""
        return (made.records > 0) != self._drops
