"""Steps: the plain numbers into which every augmentation is drawn, and which every back end carries out.

A step is six floats: its `Kind`, an amount, and up to four more. native/steps.cpp and `_pillow_steps` read them.
"""

from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

STEP = 6
MAX_SIGMA = 32

Steps = NDArray[np.float64]
"""Shaped (records, steps, STEP)."""


class Interpolation(IntEnum):
    NEAREST = 0
    BILINEAR = auto()
    BICUBIC = auto()
    LANCZOS = auto()


class Kind(IntEnum):
    NOTHING = 0

    # The amount is a factor, as for Pillow's ImageEnhance.
    BRIGHTNESS = auto()
    CONTRAST = auto()
    SATURATION = auto()
    SHARPNESS = auto()

    HUE = auto()  # A share of the colour wheel.
    BLUR = auto()  # The standard deviation, in pixels.
    POSTERIZE = auto()  # The bits that are kept.
    SOLARIZE = auto()  # The least value that is inverted.
    SOLARIZE_ADD = auto()  # What is added to values below 128.
    AUTOCONTRAST = auto()
    EQUALIZE = auto()

    # Warps. After the amount come the interpolation, and whether to fill with black instead of the mean colour.
    SHEAR_X = auto()
    SHEAR_Y = auto()
    SHIFT_X = auto()  # A share of the width, to the left.
    SHIFT_Y = auto()  # A share of the height, upwards.
    ROTATE = auto()  # Degrees, anticlockwise.

    ERASE = auto()  # The noise's seed; then left, top, right and bottom as shares of the width and the height.


class Canvas(NamedTuple):
    """What an augmentation knows of the pixels. Draws are made before any image is opened."""

    height: int
    width: int
    interpolation: Interpolation


def steps_of(kind: ArrayLike, amount: ArrayLike, *more: ArrayLike) -> Steps:
    """Steps from their parts, which broadcast to (records, steps)."""
    steps = np.zeros((*np.broadcast(kind, amount).shape, STEP))
    for index, part in enumerate((kind, amount, *more)):
        steps[..., index] = part
    return steps
