"""`flat_map` on a dataset: a stored pass counts each record's results, so that any of them can be read by number."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from feedline._cache.measured import Measure, Measured
from feedline._cache.pass_work import Read
from feedline._cache.passes import Pass
from feedline._errors import DataError
from feedline._ops.context import TaskContext
from feedline._ops.reader import Reader
from feedline._ops.records import Records, Windows
from feedline._ops.skipping import SkipErrors
from feedline._pickling import without_cached
from feedline._plan.keys import Ids
from feedline._plan.order import InBlocks, Order, Picks
from feedline._records.refs import gather
from feedline._records.values import copied
from feedline._storage.array_file import ArrayWriter, Metadata
from feedline._storage.build_once import build_once

_VERSION = 1
_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class _Count(Measure):
    tag = "Count()"

    def of(self, read: Read) -> Ids:
        return np.fromiter(map(len, read.records), np.int64)


class Flattened(Records, InBlocks):
    """The results, end to end, of a pass whose last operation gives several records for one."""

    record_inputs = "the files, or how many records flat_map() or a stride makes of each"

    def __init__(self, over: Pass) -> None:
        self._pass, self._counts = over, Measured(over, _Count())

    def guarded(self, guard: SkipErrors) -> "Flattened":
        """The same, with no results for a bad record."""
        reader = self._pass.reader
        return Flattened(replace(self._pass, reader=replace(reader, chain=reader.chain.then(guard))))

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def read_picks(self, picks: Picks, context: TaskContext) -> Sequence[Any]:
        reader, order, parents = self._pass.reader, self._pass.order, self._parents(picks)
        positions, first, which = np.unique(parents, return_index=True, return_inverse=True)
        groups = reader.read(inputs := self._pass.picks(positions), context.only(first.tolist()), order)
        for index, (group, planned) in enumerate(zip(groups, self._counts.values[positions].tolist(), strict=True)):
            if len(group) != planned:
                raise DataError(
                    f"{reader.locate(inputs, index)}: gives {len(group)} records, and gave {planned} when they were "
                    "counted.\nMake the function give the same each time, or change flat_map's version=."
                )
        places = zip(which.tolist(), (picks.ids - self._firsts[parents]).tolist(), strict=True)
        return copied(gather([(groups[group], nth) for group, nth in places]))  # type: ignore[no-any-return]

    def locate_pick(self, pick: Picks) -> str:
        nth = int(pick.ids[0] - self._firsts[(parents := self._parents(pick))[0]])
        return f"{self._pass.reader.locate(self._pass.picks(parents), 0)}, part {nth + 1}"

    @property
    def readers(self) -> list[Reader]:
        return [self._pass.reader]

    @property
    def remote_bytes(self) -> float:
        return self._pass.reader.remote_bytes

    def prefetch_picks(self, picks: Picks) -> None:
        self._pass.reader.prefetch(self._pass.picks(self._parents(picks)))

    def windows(self, order: Order) -> Iterator[Windows]:
        return self._pass.reader.records.windows(order)

    def block_starts(self) -> Ids:
        return self._firsts[self._pass.order.block_starts()]

    def stamp(self) -> str:
        return self._pass.key if self._pass.can_be_stored else ""

    def fingerprint(self) -> str:
        return f"Flattened {self._pass.reader.records.full_fingerprint()} {self._pass.order} {self._counts.digest}"

    __getstate__ = without_cached

    def _parents(self, picks: Picks) -> Ids:
        return self._firsts.searchsorted(picks.ids, "right") - 1

    @cached_property
    def _firsts(self) -> Ids:
        """The number of each record's first result, and last the total."""
        key = [_VERSION, self._counts.digest, "firsts"]
        return build_once("plans", key, build=self._sum, is_fresh=bool, task="counting records").arrays["firsts"]

    def _sum(self, writer: ArrayWriter) -> Metadata:
        writer.append("firsts", sums := np.zeros(1, np.int64))
        for start in range(0, len(self._counts.values), _AT_ONCE):
            counts = np.maximum(self._counts.values[start : start + _AT_ONCE], 0)
            writer.append("firsts", sums := sums[-1] + counts.cumsum(dtype=np.int64))
        return {}
