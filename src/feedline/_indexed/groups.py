"""A dataset's `batch(group_by=)`: from a field's values to the plan's groups."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from feedline._cache.field_values import FieldValues
from feedline._engine.batching import Batching, ByCount, Collate
from feedline._errors import shortened
from feedline._indexed.mix import Mix
from feedline._ops.reader import Reader
from feedline._pickling import without_cached
from feedline._plan.groups import Grouped, GroupedSteps
from feedline._plan.keys import ORDER_VERSION, Ids
from feedline._plan.order import Order, Repeated
from feedline._plan.steps import Steps
from feedline._storage.array_file import ArrayFile, ArrayWriter, Metadata


def grouped(reader: Reader, order: Order, key: str, count: ByCount, collate: Collate | None) -> tuple[Order, Batching]:
    if isinstance(reader.source, Mix) or order.base.variation:
        raise ValueError(
            "group_by= cannot follow mix(), sample() or balance(), whose records differ from epoch to epoch.\n"
            "Join datasets with concat(), and repeat() those that should come more often. "
            "Or keep one epoch's draws with a slice, as in balance()[:]."
        )
    batching = Batching.of(ByGroup(count.size, count.per_shard, count.last), collate)
    if isinstance(order, Repeated) and order.times is None:
        order, batching = order.parent, replace(batching, laps=None)
    return Grouped(order, FieldGroups(FieldValues(reader, order.base, key, "batch(group_by=)"))), batching


@dataclass(frozen=True)
class ByGroup(ByCount):
    """It goes with a `Grouped` order, whose text tells a state which groups there are."""

    sorts_records = True

    def steps(self, order: Order, parts: int) -> Steps:
        assert isinstance(order, Grouped)
        return GroupedSteps(order, self.size * parts if self.per_shard else self.size, self.last, parts)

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
