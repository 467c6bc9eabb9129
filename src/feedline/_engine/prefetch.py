"""Batches made ahead of the caller, and handed over in order."""

from collections import deque
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any, Protocol

from feedline._engine.batching import BatchMaker
from feedline._engine.feed import Feed
from feedline._ops.context import Made
from feedline._plan.schedule import Position, Schedule, Task
from feedline._workers.pool import Function, Job, Pool
from feedline._workers.workspace import Workspace

_DEPTH_AT_FIRST = 2  # Until a batch has shown its size.
_QUICK_SECONDS, _SLOW_SECONDS, _SLOW_IN_A_ROW = 0.0005, 0.005, 4


class Plan(Protocol):
    def tasks(self, position: Position) -> Iterator[Task]:
        """A shard's tasks from this position on."""


class Inline(Feed):
    """Works in the caller, and makes nothing early."""

    def __init__(self, plan: Plan, function: Function) -> None:
        self._plan = plan
        self._function = function
        self._tasks: Iterator[Task] = iter(())
        self._workspace = Workspace()

    def take(self, position: Position) -> Made:
        task = next(self._tasks, None)
        if task is None or task.position != position:
            self._tasks = self._plan.tasks(position)
            task = next(self._tasks)
        made: Made = self._function(task, self._workspace)
        return made

    def close(self) -> None:
        self._tasks = iter(())


class InlineWhileQuick(Feed):
    """For batches that are copied out of memory, which takes less than handing them over from a thread would.

    When they turn out slow, because they are large or the disk is cold, it goes over to the feed that `ahead` makes.
    """

    def __init__(self, schedule: Schedule, maker: BatchMaker, ahead: Callable[[], Feed]) -> None:
        self._schedule, self._maker, self._make_ahead = schedule, maker, ahead
        self._ahead: Feed | None = None
        self._made: Iterator[Made] = iter(())
        self._due: deque[Position] = deque()
        self._lost = 0.0

    def take(self, position: Position) -> Made:
        if self._ahead is not None:
            return self._ahead.take(position)
        start = perf_counter()
        try:
            if not self._due or self._due.popleft() != position:
                self._plan(position)
            made = next(self._made)
        except BaseException:
            self._due.clear()
            raise
        if (seconds := perf_counter() - start) > _QUICK_SECONDS or self._lost:
            self._lost = max(0.0, self._lost + min(seconds, _SLOW_SECONDS) - _QUICK_SECONDS)
            if self._lost > _SLOW_IN_A_ROW * _SLOW_SECONDS:
                self._ahead = self._make_ahead()
        return made

    def close(self) -> None:
        self._due.clear()
        if self._ahead is not None:
            self._ahead.close()

    def _plan(self, position: Position) -> None:
        tasks = self._schedule.many_tasks(position)
        self._due = deque(task.position for task in tasks[1:])
        self._made = self._maker.together(tasks, Workspace())


class Prefetch(Feed):
    """Keeps up to `depth` tasks and `max_bytes` with a pool, over the ends of epochs too. A jump discards them."""

    def __init__(self, plan: Plan, pool: Pool, finish: Callable[[Task, Job], Any], depth: int, max_bytes: int) -> None:
        self._plan = plan
        self._pool = pool
        self._finish = finish
        self._depth = depth
        self._max_bytes = max_bytes
        self._largest = 0
        self._tasks: Iterator[Task] = iter(())
        self._ahead: deque[tuple[Task, Job]] = deque()

    def take(self, position: Position) -> Made:
        if not self._ahead or self._ahead[0][0].position != position:
            self._discard()
            self._tasks = self._plan.tasks(position)
            self._fill()
        made: Made = self._finish(*self._ahead.popleft())
        self._largest = max(self._largest, made.nbytes, 1)
        self._fill()
        return made

    def close(self) -> None:
        self._discard()
        self._pool.close()

    def _fill(self) -> None:
        fitting = max(1, self._max_bytes // self._largest) if self._largest else _DEPTH_AT_FIRST
        while len(self._ahead) < min(self._depth, fitting):
            task = next(self._tasks)
            self._ahead.append((task, self._pool.submit(task)))

    def _discard(self) -> None:
        while self._ahead:
            self._ahead.pop()[1].cancel()
