"""The unit of work that every planner hands to the workers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from feedline._workers.workspace import Workspace


class Task(NamedTuple):
    payload: Any
    """What to do, in a form that only the planner's `Work` understands."""
    size: int = 0
    """The number of records. The supervisor tries them one at a time if the task keeps killing workers."""
    skip_limit: int = 0
    """How many of those records may be skipped."""
    affinity: int | None = None
    """Tasks with the same number go to the same worker."""
    crashed: tuple[tuple[int, str], ...] = ()
    """The index of each record that kills its worker, and why. An index comes twice if its stand-in kills too."""
    trial: int | None = None
    """The index of the only record to work on, to see whether the worker survives it."""

    @property
    def indexes(self) -> Sequence[int]:
        return range(self.size) if self.trial is None else [self.trial]

    def skipping(self, index: int, why: str) -> "Task | None":
        """The same task with this record skipped, or None if it may not be."""
        return self._replace(crashed=(*self.crashed, (index, why))) if len(self.crashed) < self.skip_limit else None


class Work(ABC):
    """The function that workers run, sent to each once. It is pure: a task may run early, twice, or needlessly."""

    @abstractmethod
    def __call__(self, task: Task, workspace: Workspace) -> Any:
        """A task whose payload is None asks for `user_code`."""

    def user_code(self) -> str:
        """A digest of the user's functions and all that they read, as this process sees them."""
        raise NotImplementedError

    def suspects(self, task: Task) -> Sequence[int]:
        """The indexes to try one at a time, if the task keeps killing workers and nothing tells where."""
        return task.indexes

    @abstractmethod
    def locate(self, task: Task, index: int) -> str:
        """The record at this index of the task, ready to print; for `NO_RECORD`, the whole task."""
