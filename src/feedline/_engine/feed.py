"""What a loader takes its micro-batches from, and how they are made ahead of the caller."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from traceback import format_exception
from typing import NoReturn

from feedline._ops.context import Result
from feedline._plan.schedule import Position, Schedule
from feedline._workers.serialization import WorkerTraceback

Wait = Callable[[], Result]
"""Waits for a micro-batch that has been started."""


class NoStepLeft(Exception):
    """The pass has no step at or after the position asked for, which for a stream only reading can show."""


class Feed(ABC):
    """Gives this shard's micro-batch at any position, and is fastest when asked for them in order."""

    @abstractmethod
    def take(self, position: Position) -> Result: ...

    @abstractmethod
    def other_shards(self, position: Position) -> Iterable[Result]:
        """The other shards' micro-batches of this step, as arrays on the host. It costs their reading."""

    @abstractmethod
    def close(self) -> None: ...


class FeedWrapper(Feed):
    """A feed that changes the batches of another."""

    def __init__(self, inner: Feed) -> None:
        self.inner = inner

    def other_shards(self, position: Position) -> Iterable[Result]:
        return self.inner.other_shards(position)

    def close(self) -> None:
        self.inner.close()


class ReadAhead:
    """Keeps micro-batches ahead of the caller, over the ends of epochs too. A jump or an error discards them."""

    def __init__(self, schedule: Schedule, depth: int, has_room: Callable[[], bool] = lambda: True) -> None:
        self._schedule, self._depth, self._has_room = schedule, depth, has_room
        self._expected: Position | None = None
        self._batches: Iterator[Wait] = iter(())
        self._ahead: deque[Wait] = deque()

    def take(self, position: Position, start_from: Callable[[Position], Iterator[Wait]]) -> Result:
        """`start_from` starts the micro-batches from a position on, one for each `next`."""
        if position != self._expected:
            self.discard()
            self._batches = start_from(position)
        self._expected = None
        self._fill(max(1, self._depth))
        result = self._ahead.popleft()()
        self._expected = self._schedule.following(position)
        self._fill(self._depth)
        return result

    def discard(self) -> None:
        self._expected, self._batches = None, iter(())
        self._ahead.clear()

    def _fill(self, depth: int) -> None:
        try:
            while len(self._ahead) < depth and (not self._ahead or self._has_room()):
                self._ahead.append(next(self._batches))
        except StopIteration:  # After an error, which is in the queue.
            pass
        except Exception as error:  # It belongs to a later batch, and those before it must still arrive.
            if not self._ahead and self._expected is None:
                raise
            # As text, since the traceback's frames would keep an abandoned loader and its workers alive.
            error.__cause__ = WorkerTraceback("\n" + "".join(format_exception(error)))
            error.__traceback__ = error.__context__ = None
            self._ahead.append(partial(_raise, error))


def _raise(error: Exception) -> NoReturn:
    raise error
