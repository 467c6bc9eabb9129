"""Lists, tuples, ranges and arrays as sources."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline._plan.keys import Ids
from feedline._records.values import copied
from feedline._sources.packed import Packed
from feedline._sources.source import Source

_PACKED_FROM = 10_000


class InMemory(Source):
    """Hands out copies, so that a function which changes its record in place leaves later epochs alone."""

    def __init__(self, items: Any) -> None:
        self.items = items

    def __len__(self) -> int:
        return len(self.items)

    def read(self, ids: Ids) -> Sequence[Any]:
        if isinstance(self.items, np.ndarray):
            return list(np.asarray(self.items[ids]))
        return [copied(self.items[index]) for index in ids.tolist()]

    def __getstate__(self) -> dict[str, Any]:
        is_long_list = isinstance(self.items, list | tuple) and len(self.items) >= _PACKED_FROM
        return {"items": (is_long_list and Packed.of(self.items)) or self.items}
