"""Checking the `weights` of `mix`: one set, or a schedule of them."""

import math
from collections.abc import Collection, Mapping
from itertools import groupby
from numbers import Real
from typing import Any

from feedline._arguments import schedule_of
from feedline._errors import is_count, shortened
from feedline._plan.mixing import Entries, whole_weights

Weights = Mapping[str, float] | Mapping[int, Mapping[str, float]]


def checked_weights(names: Collection[str], weights: Weights) -> tuple[dict[str, float], Entries]:
    """The first weights, and the entries of a schedule that change them, with the sources in order of name."""
    if not isinstance(weights, Mapping) or all(
        isinstance(n, str) and not isinstance(w, Mapping) for n, w in weights.items()
    ):
        return _checked(names, "weights", weights), ()
    schedule = schedule_of("weights", weights, lambda entry: entry)
    if not is_count(schedule[-1][0]):
        raise ValueError(f"The schedule for weights has the key {schedule[-1][0]}, past the limit of 2**62 records.")
    checked = {start: _checked(names, f"weights[{start}]", entry) for start, entry in schedule}
    runs = groupby(checked, lambda start: _whole(checked[start]))
    return checked[0], tuple((next(starts), whole) for whole, starts in runs)[1:]


def _whole(weights: Mapping[str, float]) -> tuple[int, ...]:
    return tuple(whole_weights([weights[name] for name in sorted(weights)]))


def _checked(names: Collection[str], what: str, weights: Any) -> dict[str, float]:
    if not isinstance(weights, Mapping):
        raise ValueError(f"{what} must be a dict with a number for each source, not {shortened(repr(weights))}.")
    if missing := [name for name in names if name not in weights]:
        raise ValueError(
            f"{what} must be a dict with a number for each source, and has none for {shortened(str(missing))}.\n"
            "Give a source 0 to leave it out."
        )
    for name, weight in weights.items():
        if name not in names:
            raise ValueError(f"{what} names {name!r}, and the sources are {shortened(str(sorted(names)))}.")
        if not (isinstance(weight, Real) and 0 <= float(weight) < math.inf):
            raise ValueError(f"Each weight must be a number from 0 up, and {what}[{name!r}] is {weight!r}.")
    if not any(weights.values()):
        raise ValueError(f"At least one weight must be above 0, and all in {what} are 0.")
    return {name: float(weight) for name, weight in weights.items()}
