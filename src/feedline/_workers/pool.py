"""What every kind of worker pool offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NamedTuple

from feedline._workers.workspace import NO_RECORD, Workspace

Function = Callable[[Any, Workspace], Any]
"""Makes a result from a task. It is pure, so it may run early, twice, or for a result that nobody takes."""


class Heartbeat(NamedTuple):
    """A worker's count of beats and its current record. It changes as long as the worker makes progress."""

    beats: int
    record: int = NO_RECORD
    starting: bool = False


class WorkerLost(Exception):
    """A task's worker died, or stalled and was abandoned. The task itself may be fine."""

    def __init__(self, how: str, record: int = NO_RECORD, stack: str = "", stalled: bool = False) -> None:
        super().__init__(how, record, stack, stalled)
        self.how, self.record, self.stack, self.stalled = how, record, stack, stalled


class NotPicklable(TypeError):
    """The function does not pickle."""


class Job(ABC):
    """A task that was handed to a pool."""

    @abstractmethod
    def wait(self, seconds: float) -> bool:
        """Whether the job ended within this time."""

    @abstractmethod
    def result(self) -> Any:
        """The result of a job that has ended. Raises the task's exception, or `WorkerLost`."""

    @abstractmethod
    def cancel(self) -> None:
        """Says that nobody wants the result."""

    @abstractmethod
    def give_up(self) -> None:
        """Replaces the worker that this job waits for. If it was running this job, the job ends as lost."""

    def heartbeat(self) -> Heartbeat:
        return Heartbeat(0)

    def stack(self) -> str:
        """The worker's current stack as text, or nothing if it cannot be read."""
        return ""


class Pool(ABC):
    """Runs one function on many tasks."""

    keeps_affinity = True
    """Whether tasks with the same `affinity` run in the same process."""

    def __init__(self) -> None:
        self.losses: list[WorkerLost] = []
        """One entry for each replaced worker, idle ones included. The supervisor empties the list."""

    @abstractmethod
    def submit(self, task: Any) -> Job: ...

    def poll(self) -> None:  # noqa: B027
        """Receives the results that are ready, for a pool that has no thread to do so."""

    @abstractmethod
    def close(self) -> None:
        """Stops the workers within a few seconds, whatever they are doing. Waits in other threads then end."""


class FutureJob(Job):
    """A job backed by a future, which a thread or an executor completes."""

    def __init__(self, pool: Pool, future: Future[Any]) -> None:
        self.future = future
        self._pool = pool
        self._loss: WorkerLost | None = None

    def wait(self, seconds: float) -> bool:
        if self._loss is None:
            with suppress(TimeoutError):
                self.future.exception(seconds)
        return self._loss is not None or self.future.done()

    def result(self) -> Any:
        if self._loss is not None:
            raise self._loss
        return self.future.result(0)

    def cancel(self) -> None:
        self.future.cancel()

    def give_up(self) -> None:
        self._loss = WorkerLost("stalled", self.heartbeat().record, self.stack(), stalled=True)
        self._pool.losses.append(self._loss)
        self.cancel()
