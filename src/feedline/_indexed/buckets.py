"""A dataset's `batch_by_tokens`: from its records' lengths to the plan's buckets."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from feedline._cache.lengths import Lengths
from feedline._engine.batching import PerStep
from feedline._pickling import without_cached
from feedline._plan.buckets import Bucket, Layout, TokenSteps, bucket_of
from feedline._plan.keys import ORDER_VERSION, Ids
from feedline._plan.order import Order, by_value
from feedline._plan.sides import bands, longer_and_lean
from feedline._plan.steps import Last, Steps
from feedline._storage.array_file import ArrayFile, ArrayWriter, Metadata
from feedline._text.budget import Budget


class KnownLengths(Protocol):
    """The part of `Lengths` that buckets need."""

    @property
    def key(self) -> str: ...

    @property
    def digest(self) -> str: ...

    def locate(self, position: int) -> str: ...

    def runs(self) -> Iterator[tuple[int, Ids]]: ...

    def derive(self, what: list[Any], build: Callable[[ArrayWriter], Metadata], task: str) -> ArrayFile: ...


@dataclass(frozen=True)
class ByTokens(PerStep):
    lengths: KnownLengths
    budget: Budget
    seed: int | None
    last: Last
    per_step: int | None

    def steps(self, order: Order, parts: int) -> Steps:
        return TokenSteps(self.layout, self.last, parts)

    @property
    def signature(self) -> str:
        return f"{self.budget} of lengths {self.lengths.digest[:8]}"

    __getstate__ = without_cached

    @cached_property
    def layout(self) -> Layout:
        what = ["buckets", ORDER_VERSION, self.budget.longest, self.budget.multiple_of, self.budget.too_long]
        file = self.lengths.derive(what, self._sort, "sorting records by length")
        widths = sorted(file.metadata["widths"].items(), key=lambda item: -item[1])
        return Layout([Bucket(file.arrays[name], self.budget.capacity(width)) for name, width in widths], self.seed)

    def _sort(self, writer: ArrayWriter) -> Metadata:
        widest = dict[str, int]()
        for first, kept, (widths,) in self._widths([self.lengths]):
            for bucket, places in by_value(bucket_of(widths)):
                writer.append(str(bucket), first + kept[places])
                widest[str(bucket)] = max(widest.get(str(bucket), 0), int(widths[places].max()))
        return {"widths": widest}

    def _widths(self, sides: list[KnownLengths]) -> Iterator[tuple[int, Ids, Ids]]:
        """For each run of records: its first position, the indexes of those that are kept, and their sides' widths."""
        budget = self.budget
        for runs in zip(*(side.runs() for side in sides), strict=True):
            first, lengths = runs[0][0], np.array([lengths for _, lengths in runs], np.int64)
            is_over = (lengths > budget.longest).any(axis=0)
            if budget.too_long == "raise" and is_over.any():
                index = np.flatnonzero(is_over)[:1]
                where = self.lengths.locate(first + index.item())
                raise budget.refusal(where, lengths[:, index].max(), sides[lengths[:, index].argmax()].key)
            kept = np.flatnonzero((lengths >= 0).all(axis=0) & ~(is_over & (budget.too_long == "drop")))
            yield first, kept, budget.width(lengths[:, kept])


class BySides(ByTokens):
    """The budget holds for several fields. A bucket is the records of one lean in one band (`_plan/sides.py`)."""

    lengths: Lengths

    @property
    def signature(self) -> str:
        return " and ".join([super().signature, *(side.digest[:8] for side in self._others)])

    @cached_property
    def _others(self) -> list[Lengths]:
        over = self.lengths.stored_pass
        return [Lengths(over.reader, over.order, key, over.verb) for key in self.budget.other_keys]

    @cached_property
    def layout(self) -> Layout:
        what = ["sides", ORDER_VERSION, str(self.budget), *(side.digest for side in self._others)]
        file = self.lengths.derive(what, self._sort, "sorting records by length")
        members, stop = file.arrays["members"], 0
        sizes = file.metadata["buckets"]
        return Layout([Bucket(members[stop : (stop := stop + size)], most) for size, most in sizes], self.seed)

    def _sort(self, writer: ArrayWriter) -> Metadata:
        longer, lean = np.zeros(len(self.lengths), np.int32), np.zeros(len(self.lengths), np.int16)
        for first, kept, widths in self._widths([self.lengths, *self._others]):
            longer[first + kept], lean[first + kept] = longer_and_lean(*widths)
        buckets = []
        writer.append("members", np.empty(0, np.int64))
        for members in bands(longer, lean, self.budget.capacity):
            writer.append("members", members)
            capacity = self.budget.capacity(int(longer[members].max()))
            sizes = np.diff(np.flatnonzero(np.diff(lean[members])), prepend=-1, append=len(members) - 1)
            buckets += [(size, capacity) for size in sizes.tolist()]
        return {"buckets": buckets}
