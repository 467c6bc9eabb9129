"""A dataset's `batch_by_tokens`: from its records' lengths to the plan's buckets."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from feedline._cache.lengths import Lengths
from feedline._engine.batching import PerStep
from feedline._pickling import without_cached
from feedline._plan.buckets import Bucket, Layout, TokenSteps, bucket_of
from feedline._plan.keys import ORDER_VERSION
from feedline._plan.order import Order, Picks, by_value
from feedline._plan.steps import Last, Steps
from feedline._storage.array_file import ArrayWriter, Metadata
from feedline._text.budget import Budget


@dataclass(frozen=True)
class ByTokens(PerStep):
    lengths: Lengths
    budget: Budget
    seed: int | None
    last: Last
    per_step: int | None

    def steps(self, order: Order, parts: int) -> Steps:
        return TokenSteps(self._layout, self.last, parts)

    @property
    def signature(self) -> str:
        return f"{self.budget} of lengths {self.lengths.digest[:8]}"

    __getstate__ = without_cached

    @cached_property
    def _layout(self) -> Layout:
        what = ["buckets", ORDER_VERSION, self.budget.longest, self.budget.multiple_of, self.budget.too_long]
        file = self.lengths.derive(what, self._sort, "sorting records by length")
        widths = sorted(file.metadata["widths"].items(), key=lambda item: -item[1])
        return Layout([Bucket(file.arrays[name], self.budget.capacity(width)) for name, width in widths], self.seed)

    def _sort(self, writer: ArrayWriter) -> Metadata:
        budget, widest = self.budget, dict[str, int]()
        for first, lengths in self.lengths.runs():
            is_over = lengths > budget.longest
            if budget.too_long == "raise" and is_over.any():
                pick = self.lengths.order.resolve(Picks.at(first + np.flatnonzero(is_over)[:1], 0))
                raise budget.refusal(self.lengths.reader.locate(pick, 0), lengths[is_over][0])
            kept = np.flatnonzero((lengths >= 0) & ~(is_over & (budget.too_long == "drop")))
            widths = budget.width(lengths[kept].astype(np.int64))
            for bucket, places in by_value(bucket_of(widths)):
                writer.append(str(bucket), first + kept[places])
                widest[str(bucket)] = max(widest.get(str(bucket), 0), int(widths[places].max()))
        return {"widths": widest}
