"""A dataset's `batch(group_by=)`: from a field's values to the plan's groups."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from feedline._cache.field_values import FieldValues
from feedline._engine.batching import Batching, ByCount, Collate
from feedline._errors import DataError, shortened
from feedline._indexed.mix import Mix
from feedline._ops.reader import Reader
from feedline._pickling import without_cached
from feedline._plan.groups import Grouped, GroupedSteps
from feedline._plan.keys import ORDER_VERSION, Ids
from feedline._plan.order import Order, Picks, Repeated
from feedline._plan.steps import Steps
from feedline._records.columns import Columns
from feedline._storage.array_file import ArrayFile, ArrayWriter, Metadata


def grouped(
    reader: Reader, order: Order, key: str, count: ByCount, collate: Collate | None, version: str
) -> tuple[Order, Batching]:
    if isinstance(reader.source, Mix) or order.base.variation:
        raise ValueError(
            "group_by= cannot follow mix(), sample() or balance(), whose records differ from epoch to epoch.\n"
            "Join datasets with concat(), and repeat() those that should come more often. "
            "Or keep one epoch's draws with a slice, as in balance()[:]."
        )
    laps: int | None = 1
    if isinstance(order, Repeated) and order.times is None:
        order, laps = order.parent, None
    values = FieldValues(reader, order.base, key, "batch(group_by=)", version)
    grouping = ByGroup(count.size, count.per_shard, count.last, None if reader.chain.source_of(key) else values)
    return Grouped(order, FieldGroups(values)), replace(Batching.of(grouping, collate), laps=laps)


@dataclass(frozen=True)
class ByGroup(ByCount):
    """It goes with a `Grouped` order, whose text tells a state which groups there are."""

    computed: FieldValues | None
    """The field's values, if an operation writes them. It may read files that have changed since they were stored."""
    sorts_records = True

    def steps(self, order: Order, parts: int) -> Steps:
        assert isinstance(order, Grouped)
        return GroupedSteps(order, self.size * parts if self.per_shard else self.size, self.last, parts)

    def verify(self, records: Sequence[Any], picks: Picks, order: Order, locate: Callable[[int], str]) -> None:
        if (values := self.computed) is None:
            return
        assert isinstance(order, Grouped)
        assert picks.places is not None
        planned = values.distinct[order.starts.searchsorted(picks.places[0, 0], "right") - 1]
        column = records.columns[values.key] if isinstance(records, Columns) else [each[values.key] for each in records]
        for index, value in enumerate(column):
            if not np.array_equal(value, planned):
                raise DataError(
                    f"{locate(index)}: field {values.key!r} is {shortened(str(value))}, and was "
                    f"{shortened(str(planned))} when the groups were stored.\n"
                    "If a file has changed, pass batch() a new version= to read the values again."
                )

    @property
    def signature(self) -> str:
        """Dropping the remainders changes the number of steps, and with it their sequence."""
        return super().signature[:-1] + ', last="drop"' * (self.last == "drop") + ", group_by=...)"


@dataclass(frozen=True)
class FieldGroups:
    """A group for each value of a field, in the values' sorted order. A record whose value was skipped is in none."""

    values: FieldValues

    @property
    def members(self) -> Ids:
        return self._file.arrays["members"]

    @property
    def starts(self) -> Ids:
        return self._file.arrays["starts"]

    @property
    def digest(self) -> str:
        return self.values.digest

    def name(self, group: int) -> str:
        return shortened(f"{self.values.key}={self.values.distinct[group]!r}")

    __getstate__ = without_cached

    @cached_property
    def _file(self) -> ArrayFile:
        return self.values.derive(["groups", ORDER_VERSION], self._sort, f"grouping records by {self.values.key!r}")

    def _sort(self, writer: ArrayWriter) -> Metadata:
        # Skipped records become 0. NumPy sorts integers of up to 16 bits in linear time.
        codes = (self.values.codes + 1).astype(np.min_scalar_type(len(self.values.distinct)))
        ends = np.bincount(codes, minlength=1).cumsum()
        writer.append("starts", ends - ends[0])
        writer.append("members", np.argsort(codes, kind="stable")[ends[0] :])
        return {}
