"""A stream's `batch_by_length`."""

from dataclasses import dataclass
from numbers import Real

from feedline._errors import DataError
from feedline._records.columns import Columns, cell, column_of
from feedline._records.refs import gather
from feedline._streams.buffered import Output, TokenBatched
from feedline._streams.stage import Item, Lane
from feedline._text.length_budget import LengthBudget, no_length


@dataclass(frozen=True, eq=False)
class LengthBatched(TokenBatched):
    budget: LengthBudget

    def size(self, item: Item, lane: Lane) -> int:
        return self._counts((item[0], item[2]), lane)[0]

    def __str__(self) -> str:
        return f"{super().__str__()} of {self.key!r}"

    def _counts(self, record: Output, lane: Lane) -> list[int]:
        ref, origin = record

        def missing(_: int) -> DataError:
            return DataError(
                f"{lane.shared.work.where(origin)}: the record has no field {self.key!r}.\n"
                "Name the field that holds its length with batch_by_length(key=...)."
            )

        table, row = ref if type(ref[0]) is Columns else (gather([ref]), 0)
        value = cell(column_of(table, self.key, missing, may_be_bare=False), row)
        length = value.item() if getattr(value, "ndim", None) == 0 else value
        if not (isinstance(length, Real) and float(length) >= 0):
            raise no_length(lane.shared.work.where(origin), self.key, length)
        return [int(self.budget.units(float(length)))]
