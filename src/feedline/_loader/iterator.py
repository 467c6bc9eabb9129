"""The iterator over one epoch."""

import sys
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any

from feedline._engine.feed import NoStepLeft
from feedline._loader.runner import Runner
from feedline._loader.state import Progress
from feedline._ops.context import Cursors
from feedline._ops.skipping import SkipCount
from feedline._plan.schedule import Position, Schedule


class EpochIterator(Iterator[Any]):
    """Not a generator: after an exception one would end quietly, and this tries the same batch again."""

    _schedule: Schedule

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._position = Position(0, 0, 0, 0)
        self._moves = self._jumps = -1
        self._delivered = 0
        self._finished = False
        self._token = object()
        self._skips = SkipCount("this shard's epoch")
        self._handed_over: float | None = None

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:  # At exit, `sys` may be gone.
        if not self._finished and not is_finalizing():  # The loop was left early.
            self._runner.abandon(self._token)

    def __next__(self) -> Any:
        self._catch_up()
        if self._finished:
            raise StopIteration
        asked = perf_counter()
        try:
            result = self._runner.take(self._schedule, self._position, self._token)
        except NoStepLeft:
            self._move_to(self._position._replace(lap=self._position.lap + 1, offset=0, micro=0), None)
            raise StopIteration from None
        except StopIteration as error:
            raise RuntimeError("A function in the pipeline raised StopIteration.") from error
        except (KeyboardInterrupt, SystemExit):
            self._runner.close()
            raise
        if result.skipped:
            self._skips.add(result.skipped)
        trained, self._handed_over = asked - (self._handed_over or asked), perf_counter()
        self._runner.tally.add(result, self._handed_over - asked, trained)
        self._delivered += 1
        following = result.following or self._schedule.after(self._position)
        self._move_to(following, result.cursors if following.lap == self._position.lap else None)
        return result.value

    def skip(self, count: int) -> None:
        """Moves past micro-batches of a dataset without reading them, at most to the epoch's end."""
        for _ in range(count):
            self._catch_up()
            if not self._finished:
                self._delivered += 1
                self._move_to(self._schedule.after(self._position), None)

    def _catch_up(self) -> None:
        """Follows what the caller has done to the loader's position since the last batch."""
        epochs = self._runner.epochs
        if self._finished:
            return
        if self._moves != epochs.moves:
            self._begin()
        elif self._jumps != epochs.jumps and (progress := epochs.progress):
            self._finished = progress.finished or progress.position.epoch != self._position.epoch
            self._position = progress.position
        self._jumps = epochs.jumps

    def _begin(self) -> None:
        self._schedule, epochs = self._runner.checked_schedule(), self._runner.epochs
        start = epochs.begin(self._schedule)
        self._moves, self._delivered, self._skips.count = epochs.moves, 0, 0
        self._split = self._schedule.shards, self._schedule.accumulate
        self._move_to(self._schedule.settled(start.position), start.lanes)

    def _move_to(self, position: Position, cursors: Cursors | None) -> None:
        self._position, self._finished = position, self._schedule.is_end(position)
        self._runner.epochs.record(Progress(position, self._finished, self._split, cursors), self._delivered)
