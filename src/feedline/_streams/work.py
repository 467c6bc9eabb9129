"""What a stream's workers run, and what its stages share while it is read."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from feedline._cache.identity import identity_of
from feedline._engine.batching import Batching
from feedline._engine.workers import Pending, WorkerConfig, Workers
from feedline._ops.context import Result, Skip, TaskContext
from feedline._plan.order import Picks
from feedline._records.values import size_of
from feedline._streams.budget import MemoryBudget
from feedline._workers.task import Task, Work
from feedline._workers.workspace import Workspace

Origin = tuple[Any, ...]
"""Where a record was read: (stage number, record id, epoch, shares, then a counter for each `repeat` since a mix)."""

SHARES = 3
"""The index in an origin of its tuple of `Share`s, which is empty until the record is mixed or packed."""
PASSES = 4
"""The index of the first pass counter in an origin."""


@dataclass(frozen=True)
class StreamWork(Work):
    """The stages that have tasks, by number. Each task's payload is a `Request`, which runs itself."""

    stages: tuple[Any, ...]
    seed: int
    batching: Batching | None
    """None if batches are finished in the training process, so that the collator need not pickle."""

    def __call__(self, task: Task, workspace: Workspace) -> Any:
        request: Request | None = task.payload
        return self.user_code() if request is None else request.run(self, TaskContext.of(task, workspace))

    def user_code(self) -> str:
        """Covers the functions on batches alone: the others run in the workers in any case."""
        assert self.batching is not None
        return identity_of([op.identity for op in (*self.batching.collate.operations, *self.batching.chain.operations)])

    def locate(self, task: Task, index: int) -> str:
        request: Request | None = task.payload
        return "the collator" if request is None else request.locate(self, index)

    def where(self, origin: Origin) -> str:
        return str(self.stages[origin[0]].locate(origin[1], origin[2]))


class Request(Protocol):
    def run(self, work: StreamWork, context: TaskContext) -> Result: ...

    def locate(self, work: StreamWork, index: int) -> str: ...


class FinishBatch(NamedTuple):
    """Collates a micro-batch's records, and runs the operations on whole batches."""

    records: Sequence[Any]
    origins: list[Origin]
    picks: Picks
    valid: NDArray[np.bool_] | None
    batching: Batching | None
    """None if the work has it."""

    def run(self, work: StreamWork, context: TaskContext) -> Result:
        batching = self.batching or work.batching
        assert batching is not None
        batch = batching.finish(
            self.records, work.seed, self.picks, lambda n: work.where(self.origins[n]), self.valid, context
        )
        return Result(batch, len(self.origins), size_of(batch), context.seconds, ())

    def locate(self, work: StreamWork, index: int) -> str:
        return "the batch that starts with " * (len(self.origins) > 1) + work.where(self.origins[0])


@dataclass
class Shared:
    """What the stages and lanes of one open stream share, in the training process."""

    work: StreamWork
    workers: Workers
    config: WorkerConfig
    lanes: int
    """How many lanes this shard reads."""
    seconds: dict[str, float] = field(default_factory=dict)
    """The time in each operation since the last batch."""
    skipped: list[Skip] = field(default_factory=list)
    """The records skipped since the last batch."""
    notes: dict[Hashable, Any] = field(default_factory=dict)
    """What a stage keeps for all its lanes, under itself as the key."""

    @cached_property
    def budget(self) -> MemoryBudget:
        sources = sum(not stage.parents for stage in self.work.stages)
        return MemoryBudget(self.workers, self.lanes, is_chosen=self.config.max_bytes is not None, is_mix=sources > 1)

    def number(self, stage: object) -> int:
        return self.work.stages.index(stage)

    def result(self, pending: Pending) -> Result:
        """Waits for a task, and notes what it cost."""
        self.budget.check_readers()
        result: Result = pending()
        for name, seconds in result.seconds.items():
            self.seconds[name] = self.seconds.get(name, 0.0) + seconds
        return result
