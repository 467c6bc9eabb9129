"""The workers of one stream, as its stages see them."""

from __future__ import annotations

from abc import abstractmethod
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from feedline._ops.context import Skip
from feedline._streams.stage import Origin, Stage
from feedline._workers.pool import Job, Pool
from feedline._workers.supervisor import Supervisor, Work
from feedline._workers.workspace import Workspace


class Errand(NamedTuple):
    """A task: what one stage wants done."""

    stage: int
    order: Any
    affinity: int | None = None
    """Tasks with the same number should go to the same worker."""


class Working(Stage):
    """A stage that has work for the workers. These methods run there."""

    @abstractmethod
    def work(self, order: Any, workspace: Workspace, stages: Stages) -> Any: ...

    @abstractmethod
    def locate(self, number: int, epoch: int) -> str:
        """A record that this stage read."""

    @abstractmethod
    def locate_in(self, order: Any, place: int, stages: Stages) -> str: ...

    def trials(self, order: Any) -> dict[int, Any]:
        return {}

    def without(self, order: Any, place: int, why: str) -> Any | None:
        return None


@dataclass(frozen=True)
class Stages(Work):
    """A stream's working stages by number: the function that its workers run."""

    stages: tuple[Working, ...]
    seed: int

    def __call__(self, task: Errand, workspace: Workspace) -> Any:
        return self.stages[task.stage].work(task.order, workspace, self)

    def where(self, origin: Origin) -> str:
        return self.stages[origin[0]].locate(origin[1], origin[2])

    def locate(self, task: Errand, place: int) -> str:
        return self.stages[task.stage].locate_in(task.order, place, self)

    def trials(self, task: Errand) -> dict[int, Errand]:
        return {place: task._replace(order=one) for place, one in self.stages[task.stage].trials(task.order).items()}

    def without(self, task: Errand, place: int, why: str) -> Errand | None:
        order = self.stages[task.stage].without(task.order, place, why)
        return None if order is None else task._replace(order=order)


class Crew:
    """With no pool, each errand is done in the caller when its result is asked for."""

    def __init__(
        self,
        stages: Stages,
        pool: Pool | None = None,
        finish: Supervisor | None = None,
        workers: int = 0,
        is_here: bool = True,
    ):
        self.stages, self.workers = stages, workers
        self.is_here = is_here
        """Whether the workers are on this machine, and so gain from what it fetches."""
        self.seconds: Counter[str] = Counter()
        self.busy = 0.0
        """Seconds of work in all, where `seconds` has those since the last batch."""
        self.skipped: list[Skip] = []
        self.notes: dict[Any, Any] = {}
        """What a stage keeps for all its lanes, under a key of its own."""
        self._numbers = {id(stage): number for number, stage in enumerate(stages.stages)}
        self._pool, self._supervisor = pool, finish
        self._jobs: deque[Job] = deque()

    def number(self, stage: Stage) -> int:
        return self._numbers[id(stage)]

    def submit(self, stage: Stage, order: Any, affinity: int | None = None) -> Callable[[], Any]:
        """Returns the function that waits for the result."""
        errand, pool, supervisor = Errand(self.number(stage), order, affinity), self._pool, self._supervisor
        if pool is None or supervisor is None or (affinity is not None and not pool.keeps_affinity):
            return lambda: self.stages(errand, Workspace())
        self._jobs.append(job := pool.submit(errand))
        return lambda: supervisor.finish(errand, job)

    @property
    def has_idle_workers(self) -> bool:
        """Asking also takes in finished results, which a worker may be waiting to get rid of."""
        if self._pool is not None:
            self._pool.poll()
        while self._jobs and self._jobs[0].wait(0):
            self._jobs.popleft()
        return len(self._jobs) < 2 * self.workers

    def close(self) -> None:
        self.notes.clear()
        if self._pool is not None:
            self._pool.close()
