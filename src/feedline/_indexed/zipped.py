"""`zip`: the fields of several datasets, joined by position."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from feedline._cache.passes import Pass
from feedline._errors import DataError
from feedline._ops.context import TaskContext
from feedline._ops.reader import Reader
from feedline._ops.records import Records, Windows
from feedline._plan.keys import Ids
from feedline._plan.order import InBlocks, Order, Picks
from feedline._records.columns import DICTS, Columns, as_columns


class Zipped(Records, InBlocks):
    """Each part is a reader and an order that has an end."""

    record_inputs = "the files of the datasets in zip(), or their filters, slices or shuffles"

    def __init__(self, parts: Sequence[tuple[Reader, Order]]) -> None:
        self._parts = parts

    def __len__(self) -> int:
        return self._length

    def read_picks(self, picks: Picks, context: TaskContext) -> Sequence[Any]:
        parts = [reader.read(order.find(picks), context, order) for reader, order in self._parts]
        tables = [table for records in parts if (table := as_columns(records, DICTS))]
        if len(tables) == len(parts):
            return Columns(self._joined([table.columns for table in tables], picks, 0), len(picks))
        return [self._joined(records, picks, index) for index, records in enumerate(zip(*parts, strict=True))]

    def locate_pick(self, pick: Picks) -> str:
        return " and ".join(reader.records.locate_pick(order.resolve(pick)) for reader, order in self._parts)

    @property
    def runs_user_code(self) -> bool:
        return any(reader.runs_user_code for reader, _ in self._parts)

    @property
    def pairs_records(self) -> bool:
        return any(reader.pairs_records for reader, _ in self._parts)

    @property
    def variation(self) -> str | None:
        for reader, order in self._parts:
            if order.seed is not None or any(operation.is_random for operation in reader.chain.operations):
                return "a zip() of shuffled or randomly changed data, whose records are new each epoch"
        return next(filter(None, (reader.records.variation for reader, _ in self._parts)), None)

    @property
    def remote_bytes(self) -> float:
        return sum(reader.remote_bytes for reader, _ in self._parts)

    def prefetch_picks(self, picks: Picks) -> None:
        for reader, order in self._parts:
            reader.prefetch(order.resolve(picks))

    def windows(self, order: Order) -> Iterator[Windows]:
        return (windows for reader, _ in self._parts for windows in reader.records.windows(order))

    def block_starts(self) -> Ids:
        """Those of the part that has the most, so that a block lies in few of any part's."""
        return max((order.block_starts() for _, order in self._parts), key=len)

    def stamp(self) -> str:
        return self._stamp

    def fingerprint(self) -> str:
        return " ".join(["Zipped", *(f"{reader.records.full_fingerprint()} {order}" for reader, order in self._parts)])

    @cached_property
    def _stamp(self) -> str:
        passes = [] if self.variation else [Pass(reader, order, "zip()") for reader, order in self._parts]
        return " ".join(each.key for each in passes) if all(each.can_be_stored for each in passes) else ""

    @cached_property
    def _length(self) -> int:
        lengths = [order.length or 0 for _, order in self._parts]
        if (shortest := min(lengths)) < max(lengths):
            longer, shorter = lengths.index(max(lengths)), lengths.index(shortest)
            end = f"which ends at {self._where(shorter, shortest - 1)}" if shortest else "which is empty"
            raise DataError(
                f"{self._where(longer, shortest)}: has no partner in dataset {shorter + 1} of zip(), {end}. They have "
                f"{' and '.join(f'{length:,}' for length in lengths)} records.\n"
                "Look for a missing line, a blank one, or a line break inside a record. Filter after zip(), not before."
            )
        return shortest

    def _where(self, part: int, position: int) -> str:
        reader, order = self._parts[part]
        return reader.locate(order.resolve(Picks.at(np.array([position]), 0)), 0)

    def _joined(self, records: Sequence[Any], picks: Picks, index: int) -> dict[str, Any]:
        joined: dict[str, Any] = {}
        for record in records:
            if not isinstance(record, Mapping):
                raise DataError(
                    f"{self.where(picks, index)}: zip() joins dicts, and one record is of type "
                    f"{type(record).__name__}.\nMake it a dict with map() first."
                )
            for name in [name for name in record if name in joined][:1]:
                raise DataError(
                    f"{self.where(picks, index)}: two of the zipped records have a field {name!r}.\n"
                    "Give them different names with rename(), or drop one with select()."
                )
            joined |= record
        return joined
