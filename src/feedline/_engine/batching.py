"""How records are grouped into steps, and the pure function that makes one micro-batch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from feedline._arguments import require_callable
from feedline._cache.cached import Stored
from feedline._engine.work import RecordWork
from feedline._errors import DataError
from feedline._ops.collate import Collation, collate
from feedline._ops.context import Made, Run
from feedline._ops.maps import Collator
from feedline._ops.operation import Target
from feedline._ops.reader import Chain, Split
from feedline._plan.order import Order, Picks
from feedline._plan.schedule import Task
from feedline._plan.steps import FixedSteps, LastOrFill, Steps
from feedline._records.columns import Columns
from feedline._records.values import size_of
from feedline._workers.workspace import NO_RECORD, Workspace

Collate = Callable[[list[Any]], Any]


class Grouping(ABC):
    """A rule for steps that holds for any number of micro-batches in a step."""

    last: LastOrFill

    @abstractmethod
    def steps(self, order: Order, parts: int) -> Steps: ...

    @property
    @abstractmethod
    def signature(self) -> str:
        """What a state must agree on for its offset to mean the same."""

    @property
    def pads(self) -> bool:
        return self.last in ("pad", "fill")

    def accumulate(self, shards: int, asked: int | None, default: int = 1) -> int:
        """Micro-batches in a shard's part of a step."""
        return asked or default

    @property
    def grows_with_shards(self) -> bool:
        return True


@dataclass(frozen=True)
class ByCount(Grouping):
    size: int
    per_shard: bool
    last: LastOrFill

    def steps(self, order: Order, parts: int) -> Steps:
        size, period = (
            self.size * parts if self.per_shard else self.size,
            order.base.length if order.lanes > 1 else None,
        )
        return FixedSteps(order.length, size, self.last, parts, order.lanes, period)

    @property
    def signature(self) -> str:
        return "batch(per_shard=...)" if self.per_shard else f"batch({self.size})"

    @property
    def grows_with_shards(self) -> bool:
        return self.per_shard


@dataclass(frozen=True)
class Batching:
    """All that a dataset says from `batch` on."""

    grouping: Grouping
    collate: Chain
    """A user's function. If it is empty, `built_in` collates."""
    built_in: Collation | None = None
    chain: Chain = Chain(scope="batch/")
    """These take whole micro-batches."""
    laps: int | None = 1

    @classmethod
    def of(cls, grouping: Grouping, collate: Collate | None) -> "Batching":
        if collate is None or isinstance(collate, Collation):
            return cls(grouping, Chain(), collate)
        require_callable("collate", collate)
        return cls(grouping, Chain((Collator(collate),)))

    def finish(
        self, records: Sequence[Any], seed: int, picks: Picks, locate: Callable[[int], str], valid: Any, run: Run
    ) -> Any:
        """The micro-batch, with `valid` as a field unless that is None. The first pick keys any draws."""
        if self.collate.operations:
            batch = _through(self.collate, list(records), seed, picks, locate, run)
        else:
            start = perf_counter()
            batch = (collate if self.built_in is None else self.built_in._collate)(records, locate, run.workspace)
            run.charge("collate", start)
        batch = batch if valid is None else with_field(batch, "valid", valid)
        batch = _through(self.chain, batch, seed, picks, locate, run) if self.chain.operations else batch
        is_marked = valid is None or (isinstance(batch, Mapping) and "valid" in batch)
        return batch if is_marked else with_field(batch, "valid", valid)


@dataclass(frozen=True)
class BatchMaker(RecordWork):
    """What a loader's workers run."""

    batching: Batching

    @property
    def runs_user_code(self) -> bool:
        return any(part.runs_user_code for part in (self.reader, self.batching.collate, self.batching.chain))

    @property
    def only_copies(self) -> bool:
        """Whether it does no more than copy records out of a cache."""
        chains = self.reader.chain, self.batching.collate, self.batching.chain
        return isinstance(self.reader.source, Stored) and all(chain.only_names for chain in chains)

    def split(self, target: Target) -> "tuple[BatchMaker, Split] | None":
        if (split := self.reader.chain.split(target)) is None:
            return None
        after = (*split.after, *self.batching.collate.operations, *self.batching.chain.operations)
        return replace(self, reader=replace(self.reader, chain=split.host)), split._replace(after=after)

    def __call__(self, task: Task, workspace: Workspace) -> Made:
        run = Run(workspace, range(len(task.picks)), task.condemned)
        records = self.reader.read(task.picks, run, self.order)
        batch = None if task.is_trial else self._batch(records, task, run)
        skipped = run.skipped and [skip for skip in run.skipped if skip.place < task.real]
        return Made(batch, task.real, size_of(batch), run.seconds, skipped)

    def together(self, tasks: Sequence[Task], workspace: Workspace) -> Iterator[Made]:
        """For one that `only_copies`. It finds all the tasks' records in one read, and copies each batch when asked."""
        run, start = Run(workspace, range(sum(len(task.picks.ids) for task in tasks))), 0
        try:
            records = self.reader.read(Picks.join([task.picks for task in tasks]), run, self.order)
        except DataError:  # One by one, so that the batches before the one at fault still arrive.
            records = None
        for task in tasks:
            if records is None:
                yield self(task, workspace)
                continue
            rows = slice(start, start := start + len(task.picks.ids))
            batch = self._batch(records.part(rows) if type(records) is Columns else records[rows], task, run)
            seconds, run.seconds = run.seconds, {}
            yield Made(batch, task.real, size_of(batch), seconds, ())

    def _batch(self, records: Sequence[Any], task: Task, run: Run) -> Any:
        grouping = self.batching.grouping
        valid = np.arange(len(task.picks)) < task.real if grouping.pads else None
        if valid is not None and grouping.last == "pad":
            valid[[skip.place for skip in run.skipped]] = False
        locate = partial(self.reader.locate, task.picks)
        return self.batching.finish(records, self.reader.seed, task.picks, locate, valid, run)


def _through(chain: Chain, batch: Any, seed: int, picks: Picks, locate: Callable[[int], str], run: Run) -> Any:
    whole, prefix = replace(run, places=[NO_RECORD]), "the batch that starts with " * (len(picks) > 1)
    return chain.apply([batch], seed, picks[:1], lambda _: prefix + locate(0), whole)[0]


def with_field(batch: Any, key: str, value: Any) -> dict[str, Any]:
    """The batch as a dict with one more field. A batch that is no dict goes under "data"."""
    if not isinstance(batch, Mapping):
        return {"data": batch, key: value}
    if key in batch:
        raise DataError(
            f"The records have a field {key!r}, a name that the batch needs.\nGive it another with rename()."
        )
    return {**batch, key: value}
