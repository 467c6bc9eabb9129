"""`flat_map`'s operation. Like any that `gives_several`, it turns each record into a sequence of records."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from feedline._ops.maps import Map
from feedline._ops.operation import Context
from feedline._records.values import copied

MOST_FROM_ONE = 1 << 20


@dataclass(frozen=True)
class FlatMap(Map):
    tag = "FlatMap"
    verb = "flat_map"
    gives_several = True

    def apply(self, records: Sequence[Any], context: Context) -> Sequence[Any]:
        return self._calls(lambda index: self._listed(self.function(records[index])), len(records), context)

    def _listed(self, results: Any) -> list[Any]:
        if isinstance(results, Mapping | str | bytes) or not isinstance(results, Iterable):
            raise TypeError(
                f"{self.name} must return or yield records, and it gave a {type(results).__name__}.\n"
                "Return [record] for one, and [] for none."
            )
        listed = list(map(copied, islice(results, MOST_FROM_ONE + 1)))  # It may yield one dict again and again.
        if len(listed) > MOST_FROM_ONE:
            raise ValueError(f"{self.name} gave more than the limit of {MOST_FROM_ONE:,} records for one.\nSplit it.")
        return listed
