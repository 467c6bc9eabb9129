"""Checks of the arguments of `Decode` and its companions. Each returns its argument in one plain, hashable form."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np

from feedline.vision._format import Channels

_MAX_SIDE = 65_535
_DTYPES = ("uint8", "float32", "float16", "bfloat16")


def whole(name: str, value: object, most: int = _MAX_SIDE) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not 1 <= int(value) <= most:
        raise ValueError(f"{name} must be a whole number from 1 to {most:,}, not {value!r}.")
    return int(value)


def number(name: str, value: object, least: float, most: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not least <= float(value) <= most:
        raise ValueError(f"{name} must be a number from {least:g} to {most:g}, not {value!r}.")
    return float(value)


def between(name: str, value: object, least: float, most: float) -> tuple[float, float]:
    if not (isinstance(value, tuple | list) and len(value) == 2):
        raise ValueError(f"{name} must be one number or (low, high), not {value!r}.")
    low = number(f"{name}'s low", value[0], least, most)
    return low, number(f"{name}'s high", value[1], low, most)


def field(name: str, value: object, remedy: str = "") -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be the name of one field, not {value!r}.{remedy}")
    return value


def fields(name: str, value: object) -> tuple[str, ...]:
    names = [value] if isinstance(value, str) else value
    if not (isinstance(names, tuple | list) and all(isinstance(each, str) for each in names)):
        raise TypeError(f"{name} must be a list of fields' names, not {value!r}.")
    return tuple(dict.fromkeys(names))


def size_or_sizes(value: object) -> int | tuple[int, int] | tuple[tuple[int, int], ...]:
    """A list with a pair in it is a list of sizes. Two bare numbers are one size."""
    if not (isinstance(value, tuple | list) and any(isinstance(each, tuple | list) for each in value)):
        return size(value)
    by_aspect = dict[float, tuple[int, int]]()
    for each in map(size, value):
        height, width = (each, each) if isinstance(each, int) else each
        if same := by_aspect.get(height / width):
            raise ValueError(
                f"The sizes {same} and {(height, width)} have one aspect, so no image would take the second.\n"
                "Keep one size for each aspect."
            )
        by_aspect[height / width] = height, width
    return tuple(by_aspect.values())


def size(value: object) -> int | tuple[int, int]:
    if not isinstance(value, tuple | list):
        return whole("size", value)
    if len(value) != 2:
        raise ValueError(f"size must be one side, (height, width) or a list of such pairs, not {value!r}.")
    return whole("size's height", value[0]), whole("size's width", value[1])


def interval(name: str, value: Any) -> tuple[float, float]:
    try:
        low, high = map(float, value)
    except (TypeError, ValueError):
        low = high = math.nan
    if not 1e-6 <= low <= high <= 1e6:
        raise ValueError(f"{name} must be (low, high) with 0 < low <= high, not {value!r}.")
    return low, high


def normalize(value: Any) -> tuple[Channels, Channels]:
    try:
        mean, std = (np.broadcast_to(np.asarray(part, np.float64), 3) for part in value)
    except (TypeError, ValueError):
        raise ValueError(
            f"normalize must be (mean, std), each one number or three, such as IMAGENET; not {value!r}."
        ) from None
    if not (np.isfinite([mean, std]).all() and (std > 0).all()):
        raise ValueError(f"normalize needs a finite mean and a positive std, not {value!r}.")
    if (mean > 1).any():
        raise ValueError(f"normalize is for pixels from 0 to 1, so a mean of {mean.tolist()} is wrong. Divide by 255.")
    return tuple(mean.tolist()), tuple(std.tolist())


def dtype(value: Any) -> str:
    """Takes names, NumPy's types and torch's, without importing torch."""
    name = value.__name__ if isinstance(value, type) else str(value).removeprefix("torch.")
    if name not in _DTYPES:
        raise ValueError(f"dtype must be one of {', '.join(_DTYPES)}; not {value!r}.")
    return name
