"""Batches made ahead of the caller, and handed over in order."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any

from feedline._plan.schedule import Position, Schedule, Task
from feedline._workers.pool import Function, Pool
from feedline._workers.workspace import Workspace


class Feed(ABC):
    """Gives the micro-batch at any position, and is fastest when asked for them in order."""

    @abstractmethod
    def take(self, position: Position) -> Any: ...

    @abstractmethod
    def close(self) -> None: ...


class Inline(Feed):
    """Works in the caller, and reads nothing early."""

    def __init__(self, schedule: Schedule, function: Function) -> None:
        self._schedule = schedule
        self._function = function
        self._tasks: Iterator[Task] = iter(())

    def take(self, position: Position) -> Any:
        task = next(self._tasks, None)
        if task is None or task.position != position:
            self._tasks = self._schedule.tasks(position)
            task = next(self._tasks)
        return self._function(task, Workspace())

    def close(self) -> None:
        self._tasks = iter(())


class Prefetch(Feed):
    """Keeps `depth` tasks with a pool, over the ends of epochs too. A jump discards them."""

    def __init__(self, schedule: Schedule, pool: Pool, depth: int) -> None:
        self._schedule = schedule
        self._pool = pool
        self._depth = depth
        self._tasks: Iterator[Task] = iter(())
        self._ahead: deque[tuple[Task, Future[Any]]] = deque()

    def take(self, position: Position) -> Any:
        if not self._ahead or self._ahead[0][0].position != position:
            self._discard()
            self._tasks = self._schedule.tasks(position)
        self._fill()
        _, future = self._ahead.popleft()
        batch = future.result()
        self._fill()
        return batch

    def close(self) -> None:
        self._discard()
        self._pool.close()

    def _fill(self) -> None:
        while len(self._ahead) < self._depth:
            task = next(self._tasks)
            self._ahead.append((task, self._pool.submit(task)))

    def _discard(self) -> None:
        while self._ahead:
            self._ahead.pop()[1].cancel()
