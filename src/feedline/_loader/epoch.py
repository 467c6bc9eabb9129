"""The iterator over one epoch."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import TYPE_CHECKING, Any

from feedline._loader import state
from feedline._ops.skipping import SkipCount
from feedline._plan.schedule import Position, Schedule

if TYPE_CHECKING:
    from feedline._loader.loader import Loader


class Epoch(Iterator[Any]):
    """Not a generator: after an exception one would end quietly, and this tries the same batch again."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._schedule: Schedule | None = None
        self._position = Position(0, 0, 0, 0)
        self._moves = -1
        self._delivered = 0
        self._finished = False
        self._token = object()
        self._skips = SkipCount("this shard's epoch")
        self._handed_over: float | None = None

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:  # At exit, `sys` may be gone.
        if not self._finished and not is_finalizing():  # The loop was left early.
            self._loader._abandon(self._token)

    def __next__(self) -> Any:
        cursor = self._loader._cursor
        if not self._finished and self._moves != cursor.moves:
            self._begin()
        if self._finished:
            raise StopIteration
        assert self._schedule is not None
        asked = perf_counter()
        try:
            made = self._loader._take(self._schedule, self._position, self._token)
        except StopIteration as error:
            raise RuntimeError("A function in the pipeline raised StopIteration.") from error
        except (KeyboardInterrupt, SystemExit):
            self._loader.close()
            raise
        if made.skipped:
            self._skips.add(made.skipped)
        trained, self._handed_over = asked - (self._handed_over or asked), perf_counter()
        self._loader._tally.add(made, self._handed_over - asked, trained)
        self._delivered += 1
        cursors, following = made.place or (None, None)
        following = following or self._schedule.after(self._position)
        self._move_to(self._schedule, following, cursors if following.lap == self._position.lap else None)
        return made.batch

    def _begin(self) -> None:
        loader = self._loader
        schedule = loader._checked_schedule()
        if loader._running is not None and loader._running.schedule == schedule:
            schedule = loader._running.schedule
        start = loader._cursor.begin(schedule)
        self._schedule, self._moves, self._delivered = schedule, loader._cursor.moves, 0
        self._skips.count = 0
        self._move_to(schedule, schedule.settled(start.position), start.lanes)

    def _move_to(self, schedule: Schedule, position: Position, lanes: Any) -> None:
        self._position = position
        self._finished = schedule.is_end(position)
        split = (schedule.steps.parts // schedule.accumulate, schedule.accumulate)
        self._loader._cursor.record(state.Progress(position, self._finished, split, lanes), self._delivered)
