"""`concat`: datasets end to end."""

import json
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import accumulate
from typing import Any

import numpy as np

from feedline._cache.lengths import Lengths
from feedline._cache.passes import Pass
from feedline._errors import shortened
from feedline._ops.context import TaskContext
from feedline._ops.reader import Reader
from feedline._ops.records import Records, Windows
from feedline._plan.keys import Ids
from feedline._plan.order import AsStored, InBlocks, Order, Picks, by_value, pass_number
from feedline._records.columns import Column, Columns
from feedline._records.needs import Needs
from feedline._records.refs import Ref, gather_column
from feedline._sources.file_bytes import FileBytes
from feedline._storage.array_file import ArrayFile
from feedline._storage.stored_arrays import StoredArrays

_VERSION = 1
_AT_ONCE = 1 << 18


class Concatenated(Records, InBlocks):
    """Each part is a reader and an order that has an end."""

    record_inputs = "the datasets in concat(): their order, files, filters, slices or shuffles"

    def __init__(self, parts: Sequence[tuple[Reader, Order]]) -> None:
        self.parts = list(parts)

    def __len__(self) -> int:
        return int(self._starts[-1])

    @property
    def classes(self) -> list[str]:
        """Those of the parts, if all have the same."""
        first, *others = (getattr(reader.source, "classes", None) for reader, _ in self.parts)
        if first is None or any(other != first for other in others):
            raise AttributeError("The datasets in concat() do not all have the same classes.")
        return list(first)

    def clash_of_classes(self) -> str | None:
        """How two parts differ in what their labels mean. A user's function may have renumbered them already."""
        known = [
            (number, list(classes))
            for number, (reader, _) in enumerate(self.parts, 1)
            if (classes := getattr(reader.source, "classes", None)) and not reader.chain.runs_user_code
        ]
        firsts: dict[int, tuple[int, str]] = {}
        for number, classes in sorted(known, key=lambda each: -len(each[1])):
            for label, name in [(label, name) for label, name in enumerate(classes) if name]:  # "" is an unused label.
                first, first_name = firsts.setdefault(label, (number, name))
                if name != first_name:
                    one, other = shortened(repr(first_name)), shortened(repr(name))
                    return f"label {label} is {one} in dataset {first}, and {other} in dataset {number}"
        return None

    def read_picks(self, picks: Picks, context: TaskContext) -> Sequence[Any]:
        found = [
            (reader.read(inner, context.only(indexes.tolist()), order), indexes)
            for (reader, order), indexes, inner in self._dealt(picks)
        ]
        return found[0][0] if len(found) == 1 else _merged(found) if found else []

    def locate_pick(self, pick: Picks) -> str:
        (((reader, _), _, inner),) = self._dealt(pick)
        return reader.records.locate_pick(inner)

    def origins(self, picks: Picks) -> Ids:
        found = self._part_of(picks)
        for (reader, _), indexes, inner in self._dealt(picks):
            found[indexes] += reader.records.origins(inner) * len(self.parts)
        return found

    def only(self, needs: Needs) -> "Concatenated":
        return Concatenated([(reader.only(needs), order) for reader, order in self.parts])

    def lengths(self, field: str) -> tuple[Ids, str]:
        """The parts' own, end to end. Only a part that does not know them takes a pass."""
        if field not in self._lengths:
            parts = [(Lengths(reader, order.base, field, "concat()"), order) for reader, order in self.parts]
            key = ["concat", _VERSION, [[lengths.digest, str(order)] for lengths, order in parts]]
            plans = parts[0][0].plans
            self._lengths[field] = plans.table(key, len(self), partial(_joined, parts), "joining the lengths")
        return self._lengths[field]["lengths"], self._lengths[field].metadata["digest"]

    @property
    def readers(self) -> list[Reader]:
        return [reader for reader, _ in self.parts]

    @cached_property
    def only_copies(self) -> bool:
        return all(reader.records.only_copies and reader.chain.only_names for reader, _ in self.parts)

    @property
    def skip_limit(self) -> int:
        return max(reader.skip_limit for reader, _ in self.parts)

    @property
    def pairs_records(self) -> bool:
        return any(reader.pairs_records for reader, _ in self.parts)

    @property
    def repeats_records(self) -> bool:
        return any(order.passes != 1 or reader.records.repeats_records for reader, order in self.parts)

    @property
    def reordering(self) -> str | None:
        for reader, order in self.parts:
            if found := order.base.variation or reader.records.reordering:
                return found
            if order.seed is not None:
                return "a shuffle() inside concat(), which can come after both instead"
        return None

    @property
    def variation(self) -> str | None:
        for reader, _ in self.parts:
            for operation in [each for each in reader.chain.operations if each.is_random][:1]:
                return f"{operation.name} inside concat(), which draws random numbers"
        return self.reordering or next(filter(None, (reader.records.variation for reader, _ in self.parts)), None)

    @property
    def random_access_cost(self) -> str | None:
        return next(filter(None, (reader.records.random_access_cost for reader, _ in self.parts)), None)

    @property
    def remote_bytes(self) -> float:
        return max(reader.remote_bytes for reader, _ in self.parts)

    def prefetch_picks(self, picks: Picks) -> None:
        for (reader, _), _, inner in self._dealt(picks):
            reader.prefetch(inner)

    def windows(self, order: Order) -> Iterator[Windows]:
        """Those of the part whose blocks are largest, since a window's blocks come from any part."""
        each = ([*reader.records.windows(order)] or [*reader.records.windows(own)] for reader, own in self.parts)
        return iter(max(each, key=lambda found: sum(one.bytes_for(one.lanes * one.window) for one in found)))

    def block_starts(self) -> Ids:
        parts = zip(self._starts, self.parts, strict=False)
        return np.concatenate([*(start + order.block_starts()[:-1] for start, (_, order) in parts), self._starts[-1:]])

    def stamp(self) -> str:
        return self._keys if all(each.can_be_stored for each in self._passes) else ""

    def partial_stamp(self) -> str:
        return self._keys

    def fingerprint(self) -> str:
        facts = ([reader.records.full_fingerprint(), str(own), own.length, own.seed] for reader, own in self.parts)
        return json.dumps(["Concatenated", *facts])

    @property
    def _passes(self) -> list[Pass]:
        return [] if self.variation else [Pass(reader, order, "concat()") for reader, order in self.parts]

    @cached_property
    def _keys(self) -> str:
        return " ".join(f"concat {each.key}" for each in self._passes)

    @cached_property
    def _lengths(self) -> dict[str, StoredArrays]:
        """By field. A pickle holds them, so that no worker makes a part's pass again."""
        return {}

    @cached_property
    def _starts(self) -> Ids:
        """Each part's first position, and last the total."""
        return np.array([0, *accumulate(order.length or 0 for _, order in self.parts)], np.int64)

    def _part_of(self, picks: Picks) -> Ids:
        return self._starts.searchsorted(picks.ids, "right") - 1

    def _dealt(self, picks: Picks) -> Iterator[tuple[tuple[Reader, Order], Ids, Picks]]:
        """Each part that has some of the picks, their indexes, and its own picks for them, with draws of its own."""
        for number, indexes in by_value(self._part_of(picks)):
            part, its = self.parts[number], picks[indexes]
            visits = pass_number(its.visits, number, len(self.parts))
            yield part, indexes, part[1].find(Picks(its.ids - self._starts[number], its.epochs, visits))


def _joined(parts: Sequence[tuple[Lengths, Order]]) -> ArrayFile:
    """Each order's base has these lengths. The digest is the one that a pass over all parts would give."""
    from xxhash import xxh3_64_hexdigest

    joined, start = np.empty(sum(order.length or 0 for _, order in parts), "<i4"), 0
    for lengths, order in parts:
        repeats, count = order.over(AsStored(lengths)), order.length or 0
        for first in range(0, count, _AT_ONCE):
            positions = repeats.resolve(Picks.at(np.arange(first, min(first + _AT_ONCE, count)), 0)).ids
            joined[start : (start := start + len(positions))] = lengths.values[positions]
    return ArrayFile({"lengths": joined}, {"digest": xxh3_64_hexdigest(joined.data)})


def _merged(found: Sequence[tuple[Sequence[Any], Ids]]) -> Sequence[Any]:
    """The parts' records, each at its index. Arrays stay arrays, tokens are not copied, and files stay unread."""
    tables, places = [records for records, _ in found], np.argsort(np.concatenate([each for _, each in found]))

    def rows_of(parts: Sequence[Any]) -> list[Ref]:
        refs = [(part, row) for part in parts for row in range(len(part))]
        return [refs[place] for place in places.tolist()]

    def column(parts: list[Any]) -> Column:
        if all(type(part) is np.ndarray for part in parts) and len({(p.dtype, p.shape[1:]) for p in parts}) == 1:
            return np.concatenate(parts)[places]
        if all(isinstance(part, FileBytes) for part in parts):
            return FileBytes([part.paths[row] for part, row in rows_of(parts)])
        return gather_column(rows_of(parts))

    columns = [table.columns for table in tables if type(table) is Columns]
    if len(columns) < len(tables) or len(set(map(tuple, columns))) > 1:
        return [table[row] for table, row in rows_of(tables)]
    return Columns({name: column([each[name] for each in columns]) for name in columns[0]}, len(places))
