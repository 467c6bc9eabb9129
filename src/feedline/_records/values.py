"""Copying and sizing records and batches, whatever they hold."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from feedline._records.columns import Columns, Tuples, Unstacked, UnstackedList

_PLAIN = frozenset({int, float, bool, str, bytes})


def copied(value: Any) -> Any:
    """Copies containers and arrays. Many times faster than `deepcopy`, and leaves other objects shared."""
    kind = type(value)
    if kind is dict:
        return {key: copied(field) for key, field in value.items()}
    if kind is list or kind is tuple or kind is UnstackedList:
        return kind(value if _PLAIN.issuperset(map(type, value)) else map(copied, value))
    if kind is np.ndarray or kind is Unstacked:
        return value.copy()
    if kind is Columns:
        return Columns(copied(value.columns), len(value))
    return value.clone() if kind.__module__ == "torch" and hasattr(value, "clone") else value


def size_of(value: Any) -> int:
    """About how many bytes a batch holds."""
    if type(value) is dict:
        return sum([part.nbytes if type(part) is np.ndarray else size_of(part) for part in value.values()])
    if type(value) in (Columns, Tuples):
        return size_of(value.columns)
    if (size := getattr(value, "nbytes", None)) is not None:
        return int(size)
    if isinstance(value, str | bytes):
        return len(value)
    if isinstance(value, Mapping):
        return sum(map(size_of, value.values()))
    if isinstance(value, list | tuple) and value:
        if isinstance(value[0], int | float) and isinstance(value, list):
            return 32 * len(value)
        return sum(map(size_of, value))
    return 4 * value.width * value.height if hasattr(value, "getbands") else 32
