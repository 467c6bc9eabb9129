"""What every kind of worker pool offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from feedline._workers.workspace import Workspace

Function = Callable[[Any, Workspace], Any]
"""Makes a result from a task. Pure, so it may be run early, twice, or in vain."""


class Pool(ABC):
    """Runs one function on many tasks."""

    @abstractmethod
    def submit(self, task: Any) -> Future[Any]:
        """Tasks start in the order given. Cancelling the future spares one that has not started."""

    @abstractmethod
    def close(self) -> None:
        """Stops the workers, within a few seconds whatever they are doing."""


def settle(future: Future[Any], function: Function, task: Any, workspace: Workspace) -> None:
    """Runs a task into its future, unless that was cancelled."""
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function(task, workspace))
        except BaseException as error:
            future.set_exception(error)
