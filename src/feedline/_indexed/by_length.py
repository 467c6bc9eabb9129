"""A dataset's `batch_by_length`: a field's numbers as the lengths that token batches plan over."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline._cache.field_values import FieldValues
from feedline._cache.measured import DROPPED
from feedline._indexed.buckets import ByTokens
from feedline._plan.keys import Ids
from feedline._plan.order import Arranged, Picks
from feedline._storage.array_file import ArrayFile, ArrayWriter, Metadata
from feedline._text.length_budget import LengthBudget, no_length

_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class FieldLengths:
    """Each record's length in the budget's units. A skipped record's is negative."""

    values: FieldValues
    budget: LengthBudget

    @property
    def key(self) -> str:
        return self.values.key

    @property
    def digest(self) -> str:
        return self.values.digest

    def locate(self, position: int) -> str:
        return self.values.locate(position)

    def runs(self) -> Iterator[tuple[int, Ids]]:
        for first in range(0, len(self.values), _AT_ONCE):
            numbers = self.values.numbers[first : first + _AT_ONCE]
            for index in np.flatnonzero(numbers < 0)[:1].tolist():
                raise no_length(self.locate(first + index), self.key, numbers.item(index))
            yield first, np.where(np.isnan(numbers), DROPPED, self.budget.units(np.nan_to_num(numbers)))

    def derive(self, what: list[Any], build: Callable[[ArrayWriter], Metadata], task: str) -> ArrayFile:
        return self.values.derive([*what, self.budget.scale], build, task)


@dataclass(frozen=True)
class WithinBudget(Arranged):
    """The parent's order, in which a bad record's stand-in fits in that record's micro-batch.

    Only the field is read for the plan, so unlike token batches this meets most bad records while training.
    """

    grouping: ByTokens

    def resolve(self, picks: Picks) -> Picks:
        return self.parent.resolve(picks)

    def stand_in(self, position: int, key: int, attempt: int) -> int:
        return self.grouping.layout.stand_in(position, key, attempt)

    def __str__(self) -> str:
        return str(self.parent)
