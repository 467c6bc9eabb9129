"""What a dataset's workers run: the pure function from a planned micro-batch to its arrays."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np

from feedline._engine.batching import Batching
from feedline._errors import DataError
from feedline._indexed.mix import Mix
from feedline._ops.context import Result, TaskContext
from feedline._ops.reader import Reader
from feedline._plan.order import Order, Picks
from feedline._plan.partners import with_partners
from feedline._plan.schedule import MicroBatch
from feedline._records.columns import Columns
from feedline._records.values import size_of
from feedline._text.shares import by_source
from feedline._workers.task import Task, Work
from feedline._workers.workspace import PARTNER, Workspace


@dataclass(frozen=True)
class BatchWork(Work):
    reader: Reader
    order: Order
    batching: Batching

    @property
    def only_copies(self) -> bool:
        """Whether it does no more than copy records out of mapped files."""
        chains = self.reader.chain, self.batching.collate, self.batching.chain
        return self.reader.records.only_copies and all(chain.only_names for chain in chains)

    def task(self, planned: MicroBatch) -> Task:
        return Task(planned, len(planned.picks), self.reader.skip_limit)

    def __call__(self, task: Task, workspace: Workspace) -> Result:
        planned, context = task.payload, TaskContext.of(task, workspace)
        picks = planned.picks if task.trial is None else self._alone(planned.picks, task.trial)
        noted = context.shares = {} if type(self.reader.source) is Mix and task.trial is None else None
        records = self.reader.read(picks, context, self.order)
        shares = by_source(records, ([noted[index]] for index in range(planned.real))) if noted else ()
        batch = self._finish(records, planned, context) if task.trial is None else None
        skipped = [skip for skip in context.skipped if skip.record < planned.real]
        return Result(batch, planned.real, size_of(batch), context.seconds, skipped, None, None, shares)

    def suspects(self, task: Task) -> Sequence[int]:
        return [*task.indexes, *(index + PARTNER for index in task.indexes if self.reader.has_partners)]

    def locate(self, task: Task, index: int) -> str:
        if index < PARTNER:
            return self.reader.locate(task.payload.picks, index)
        where = self.reader.locate(self._alone(task.payload.picks, index), 0)
        return where if self.reader.has_partners else f"the partner of {where}"  # It was chosen inside a mix.

    def _alone(self, picks: Picks, index: int) -> Picks:
        """The pick at this index of a task, with no place, so that no partner is read with it."""
        pick = picks[index % PARTNER :][:1]
        if index >= PARTNER and self.reader.has_partners:
            wanted, partners = with_partners(pick, self.order, self.reader.records.origins)
            pick = wanted[partners]
        return replace(pick, places=None)

    def copy_many(self, batches: Sequence[MicroBatch]) -> Iterator[Result]:
        """Fast path for mapped data: reads several batches' records in one call, then collates each on demand."""
        context, start = TaskContext(Workspace(), range(sum(len(planned.picks.ids) for planned in batches))), 0
        try:
            records = self.reader.read(Picks.join([planned.picks for planned in batches]), context, self.order)
        except DataError:  # One by one, so that the batches before the one at fault still arrive.
            records = None
        for planned, after in zip_longest(batches, [each.position for each in batches[1:]]):
            if records is None:
                yield self(self.task(planned), context.workspace)
                continue
            rows = slice(start, start := start + len(planned.picks.ids))
            batch = self._finish(records.part(rows) if type(records) is Columns else records[rows], planned, context)
            seconds, context.seconds = context.seconds, {}
            following = after if after and after.epoch == planned.position.epoch else None
            yield Result(batch, planned.real, size_of(batch), seconds, (), None, following)

    def _finish(self, records: Sequence[Any], planned: MicroBatch, context: TaskContext) -> Any:
        grouping = self.batching.grouping
        valid = np.arange(len(planned.picks)) < planned.real if grouping.pads else None
        if valid is not None and grouping.last == "pad":
            valid[[skip.record for skip in context.skipped]] = False
        locate = partial(self.reader.locate, planned.picks)
        grouping.verify(records, planned.picks, self.order, locate)
        return self.batching.finish(records, self.reader.seed, planned.picks, locate, valid, context)
