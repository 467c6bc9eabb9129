"""How records are grouped into steps, and the pure function that makes one micro-batch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from feedline._errors import DataError
from feedline._pipeline.collate import collate
from feedline._pipeline.operation import Operation
from feedline._pipeline.reader import Reader
from feedline._plan.order import Order
from feedline._plan.schedule import Task
from feedline._plan.steps import FixedSteps, Last, Steps
from feedline._workers.workspace import Workspace

Collate = Callable[[list[Any]], Any]


class Grouping(ABC):
    """A rule for steps that holds for any number of micro-batches in a step."""

    @abstractmethod
    def steps(self, order: Order, parts: int) -> Steps: ...

    @property
    @abstractmethod
    def signature(self) -> str:
        """What a state must agree on for its offset to mean the same."""

    @property
    def pads(self) -> bool:
        return False

    @property
    def grows_with_shards(self) -> bool:
        return True


@dataclass(frozen=True)
class ByCount(Grouping):
    size: int
    per_shard: bool
    last: Last

    def steps(self, order: Order, parts: int) -> Steps:
        return FixedSteps(order.length, self.size * parts if self.per_shard else self.size, self.last, parts)

    @property
    def signature(self) -> str:
        return "batch(per_shard=...)" if self.per_shard else f"batch({self.size})"

    @property
    def pads(self) -> bool:
        return self.last == "pad"

    @property
    def grows_with_shards(self) -> bool:
        return self.per_shard


@dataclass(frozen=True)
class Batching:
    """All that a dataset says from `batch` on."""

    grouping: Grouping
    collate: Collate | None
    operations: tuple[Operation, ...] = ()
    """These take whole micro-batches."""
    laps: int | None = 1


@dataclass(frozen=True)
class BatchMaker:
    """What workers run."""

    reader: Reader
    batching: Batching

    def __call__(self, task: Task, workspace: Workspace) -> Any:
        records = self.reader.read(task.picks, workspace)
        if self.batching.collate is None:
            batch = collate(records, partial(self.reader.locate, task.picks), workspace)
        else:
            batch = self.batching.collate(list(records))
        valid = np.arange(len(task.picks)) < task.real if self.batching.grouping.pads else None
        if valid is not None:
            batch = with_field(batch, "valid", valid)
        if self.batching.operations:
            batch = self.reader.apply(self.batching.operations, [batch], task.picks[:1], workspace, on="batch/")[0]
            if valid is not None and not (isinstance(batch, Mapping) and "valid" in batch):
                batch = with_field(batch, "valid", valid)
        return batch


def with_field(batch: Any, key: str, value: Any) -> dict[str, Any]:
    """The batch as a dict with one more field. A batch that is no dict goes under "data"."""
    if not isinstance(batch, Mapping):
        return {"data": batch, key: value}
    if key in batch:
        raise DataError(
            f"The records have a field {key!r}, a name that the batch needs.\nGive it another with rename()."
        )
    return {**batch, key: value}
