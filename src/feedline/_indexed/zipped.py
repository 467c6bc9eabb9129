"""`zip`: the fields of several datasets, joined by position."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from feedline._cache.cached import Cached
from feedline._cache.passes import Pass
from feedline._errors import DataError, printable
from feedline._log import warn
from feedline._ops.context import TaskContext
from feedline._ops.reader import Reader
from feedline._ops.records import Records, Windows
from feedline._plan.keys import Ids
from feedline._plan.order import AsStored, InBlocks, Order, Picks
from feedline._records.columns import DICTS, Columns, as_columns
from feedline._sources.indexed import IndexedSource


class Zipped(Records, InBlocks):
    """Each part is a reader and an order that has an end."""

    record_inputs = "the files of the datasets in zip(), or their filters, slices or shuffles"

    def __init__(self, parts: Sequence[tuple[Reader, Order]]) -> None:
        self._parts = [  # Each with draws of its own.
            (replace(reader, chain=replace(reader.chain, scope=f"zip {number}/")), order)
            for number, (reader, order) in enumerate(parts)
        ]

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
    def readers(self) -> list[Reader]:
        return [reader for reader, _ in self._parts]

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
    def reordering(self) -> str | None:
        moves = any(order.seed is not None or reader.records.reordering for reader, order in self._parts)
        return self.variation if moves else None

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
        return self._keys if all(each.can_be_stored for each in self._passes) else ""

    def partial_stamp(self) -> str:
        return self._keys

    def fingerprint(self) -> str:
        return " ".join(["Zipped", *(f"{reader.records.full_fingerprint()} {order}" for reader, order in self._parts)])

    @property
    def _passes(self) -> list[Pass]:
        return [] if self.variation else [Pass(reader, order, "zip()") for reader, order in self._parts]

    @cached_property
    def _keys(self) -> str:
        return " ".join(each.key for each in self._passes)

    @cached_property
    def _length(self) -> int:
        lengths, uneven = [order.length or 0 for _, order in self._parts], self._uneven_files()
        for number, (reader, _) in enumerate(self._parts, 1):
            if isinstance(reader.source, Cached) and reader.source.dropped:
                raise DataError(
                    f"The cache of dataset {number} in zip() left out {reader.source.dropped:,} bad records, which "
                    "shifts those after them.\nMove skip_errors() and cache() after zip()."
                )
        if (shortest := min(lengths)) < max(lengths):
            longer, shorter = lengths.index(max(lengths)), lengths.index(shortest)
            end = f"which ends at {self._where(shorter, shortest - 1)}" if shortest else "which is empty"
            raise DataError(
                f"{self._where(longer, shortest)}: has no partner in dataset {shorter + 1} of zip(), {end}. In order, "
                f"they have {' and '.join(f'{n:,}' for n in lengths)} records{uneven and f': {uneven}'}.\n"
                "Look for a missing line, a blank one, or a line break inside a record. Filter after zip(), not before."
            )
        if uneven:
            warn(f"zip() pairs records across files: {uneven}.\nIf those are parallel files, look for a missing line.")
        return shortest

    def _uneven_files(self) -> str:
        """Where all parts are as many whole files, and more than one: the first files whose counts differ."""
        whole = [reader.source for reader, order in self._parts if isinstance(order, AsStored)]
        counts = [source.records_by_file() for source in whole if isinstance(source, IndexedSource)]
        if len(counts) == len(self._parts) and len({*map(len, counts)}) == 1 and len(counts[0]) > 1:
            for files in zip(*counts, strict=True):
                if len({count for _, count in files}) > 1:
                    return " and ".join(f"{printable(path)} has {count:,}" for path, count in files)
        return ""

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
