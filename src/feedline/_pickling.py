"""Leaving out of a pickle what the other process can map or work out again."""

from functools import cached_property
from typing import Any


def without_cached(value: object, state: dict[str, Any] | None = None) -> dict[str, Any]:
    """The attributes of `value`, or `state`, less its cached properties. A class can use it as its `__getstate__`."""
    items = (vars(value) if state is None else state).items()
    return {
        name: item for name, item in items if not isinstance(getattr(type(value), str(name), None), cached_property)
    }
