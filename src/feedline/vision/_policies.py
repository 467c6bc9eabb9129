"""The augmentations that choose among many operations."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from feedline._plan.distributions import normal
from feedline._plan.keys import Keys, subkeys, uniform
from feedline.vision import _arguments
from feedline.vision._augmentation import Warping
from feedline.vision._steps import Canvas, Interpolation, Kind, Steps, steps_of

_ENHANCEMENTS = (Kind.SATURATION, Kind.CONTRAST, Kind.BRIGHTNESS, Kind.SHARPNESS)
_MOST_OPS = 100
_LEVELS = 31


@dataclass(frozen=True)
class RandAugment(Warping):
    """timm's `rand-m9-mstd0.5-inc1`: draws `ops` of 15 operations, and applies each half of the time.

    Each has its own magnitude out of 10, drawn from a normal distribution with this mean and `std`. Warps use the
    crop's interpolation, and fill with the mean colour.
    """

    ops: int = 2
    magnitude: float = 9
    std: float = 0.5
    p: float = 1.0
    _tag = "RandAugment"

    def __post_init__(self) -> None:
        super().__post_init__()
        _arguments.whole("ops", self.ops, most=_MOST_OPS)
        _arguments.number("magnitude", self.magnitude, 0, 10)
        _arguments.number("std", self.std, 0, 100)

    def _draw(self, keys: Keys, canvas: Canvas) -> Steps:
        choice, chance, side = uniform(keys, 3 * self.ops).reshape(len(keys), self.ops, 3).transpose(2, 0, 1)
        level = (self.magnitude + self.std * normal(subkeys(keys, "level"), self.ops)).clip(0, 10) / 10
        signed = np.where(side < 0.5, -level, level)
        factor = np.maximum(0.1, 1 + 0.9 * signed)
        kinds, amounts = _chosen(
            choice,
            (Kind.AUTOCONTRAST, 0),
            (Kind.EQUALIZE, 0),
            (Kind.SOLARIZE, 0),  # Inverts.
            (Kind.ROTATE, 30 * signed),
            (Kind.POSTERIZE, 4 - np.floor(4 * level)),
            (Kind.SOLARIZE, 256 - np.floor(256 * level)),
            (Kind.SOLARIZE_ADD, np.floor(110 * level)),
            *((kind, factor) for kind in _ENHANCEMENTS),
            *((kind, 0.3 * signed) for kind in (Kind.SHEAR_X, Kind.SHEAR_Y)),
            *((kind, 0.45 * signed) for kind in (Kind.SHIFT_X, Kind.SHIFT_Y)),
        )
        return steps_of(kinds * (chance < 0.5), amounts, canvas.interpolation)


@dataclass(frozen=True)
class TrivialAugment(Warping):
    """torchvision's `TrivialAugmentWide`: one of 14 operations, at one of 31 strengths.

    Warps take the nearest pixel and fill with black, as torchvision's do by default.
    """

    p: float = 1.0
    _tag = "TrivialAugment"

    def _draw(self, keys: Keys, canvas: Canvas) -> Steps:
        choice, strength, side = uniform(keys, 3).T[..., None]
        level = np.floor(strength * _LEVELS) / (_LEVELS - 1)
        signed = np.where(side < 0.5, -level, level)
        kinds, amounts = _chosen(
            choice,
            (Kind.NOTHING, 0),
            *((kind, 0.99 * signed) for kind in (Kind.SHEAR_X, Kind.SHEAR_Y)),
            (Kind.SHIFT_X, np.trunc(32 * signed) / canvas.width),
            (Kind.SHIFT_Y, np.trunc(32 * signed) / canvas.height),
            (Kind.ROTATE, 135 * signed),
            *((kind, 1 + 0.99 * signed) for kind in _ENHANCEMENTS),
            (Kind.POSTERIZE, np.rint(8 - 6 * level)),
            (Kind.SOLARIZE, 255 * (1 - level)),
            (Kind.AUTOCONTRAST, 0),
            (Kind.EQUALIZE, 0),
        )
        return steps_of(kinds, amounts, Interpolation.NEAREST, True)


def _chosen(
    choice: NDArray[np.float64], *operations: tuple[Kind, ArrayLike]
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """The kind and the amount of the operation that each uniform `choice` picks."""
    kinds, amounts = zip(*operations, strict=True)
    picked = (choice * len(operations)).astype(np.int64)
    return np.array(kinds)[picked], picked.choose(amounts)
