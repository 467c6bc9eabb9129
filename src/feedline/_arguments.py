"""Checks on what users pass."""

import operator
from typing import Any, get_args


def whole_number(name: str, value: Any, least: int | None = 1) -> int:
    """`value` as a plain int, which NumPy's integers are not."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    number = operator.index(value)
    if least is not None and number < least:
        raise ValueError(f"{name} must be at least {least}, not {number}.")
    return number


def require_callable(name: str, value: Any) -> None:
    if not callable(value):
        raise TypeError(f"{name} takes a function, not {value!r}.")


def one_of(name: str, value: Any, choices: Any) -> None:
    """`choices` is a `Literal`."""
    if value not in get_args(choices):
        *others, last = (f'"{choice}"' for choice in get_args(choices))
        raise ValueError(f"{name} must be {', '.join(others)} or {last}, not {value!r}.")
