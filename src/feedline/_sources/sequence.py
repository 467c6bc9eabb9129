"""Lists, tuples, ranges and arrays as sources."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline._plan.keys import Ids
from feedline._sources.packed import Packed
from feedline._sources.source import Source

_PLAIN = frozenset({int, float, bool, str, bytes})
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


def copied(value: Any) -> Any:
    """Copies containers and arrays. Many times faster than `deepcopy`, and leaves other objects shared."""
    kind = type(value)
    if kind is dict:
        return {key: copied(field) for key, field in value.items()}
    if kind is list or kind is tuple:
        return kind(value if _PLAIN.issuperset(map(type, value)) else map(copied, value))
    if kind is np.ndarray:
        return value.copy()
    return value.clone() if kind.__module__ == "torch" and hasattr(value, "clone") else value
