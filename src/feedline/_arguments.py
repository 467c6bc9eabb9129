"""Checks on what users pass."""

import operator
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, get_args

_T = TypeVar("_T")


def whole_number(name: str, value: Any, least: int | None = 1) -> int:
    """`value` as a plain int, which NumPy's integers are not."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    number = operator.index(value)
    if least is not None and number < least:
        raise ValueError(f"{name} must be at least {least}, not {number}.")
    return number


def schedule_of(name: str, mapping: Mapping[Any, Any], check_value: Callable[[Any], _T]) -> tuple[tuple[int, _T], ...]:
    """A schedule's entries in order: a number of records drawn so far, and the checked value from then on."""
    if text := [key for key in mapping if isinstance(key, str)]:
        raise TypeError(
            f"The keys of the schedule for {name} must be whole numbers, not text such as {text[0]!r}.\n"
            "If they come from JSON, convert them with int()."
        )
    entries = [(whole_number(f"A key of {name}", key, least=0), check_value(value)) for key, value in mapping.items()]
    entries.sort(key=lambda entry: entry[0])
    if not entries or entries[0][0] != 0:
        found = f"starts at {entries[0][0]}" if entries else "is empty"
        raise ValueError(
            f"The schedule for {name} must start at 0, and this one {found}.\n"
            "Each key is a number of records drawn so far. Give the first value the key 0."
        )
    return tuple(entries)


def require_callable(name: str, value: Any) -> None:
    if not callable(value):
        raise TypeError(f"{name} takes a function, not {value!r}.")


def one_of(name: str, value: Any, choices: Any) -> None:
    """`choices` is a `Literal`."""
    if value not in get_args(choices):
        *others, last = (f'"{choice}"' for choice in get_args(choices))
        raise ValueError(f"{name} must be {', '.join(others)} or {last}, not {value!r}.")
