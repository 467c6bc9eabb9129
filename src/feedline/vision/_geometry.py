"""Which part of an image becomes the output, for every back end.

This is part of the frozen order: users' checkpoints depend on it. `draw` is the only random step and needs no image.
`place` uses only operations that IEEE 754 defines exactly, so native/geometry.cpp repeats it to the bit.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline._plan.keys import Keys, uniform

Crop = Literal["center", "random", "stretch", "pad"] | None

_ATTEMPTS = 10
DRAWS = 3 + 2 * _ATTEMPTS


class Stored(NamedTuple):
    """An image's size as it is stored, and the EXIF orientation that turns it upright."""

    width: int
    height: int
    orientation: int


class Axis(NamedTuple):
    """The span [begin, end) of the source becomes `size` output pixels, last to first if `reversed`."""

    begin: float
    end: float
    size: int
    reversed: bool = False

    def mirrored(self, length: int) -> "Axis":
        return Axis(length - self.end, length - self.begin, self.size, not self.reversed)

    def nearest(self, length: int) -> NDArray[np.intp]:
        """The source pixel of each output pixel, out of `length`. Ties fall as in Pillow, whose box is float32."""
        begin, end = np.float32(self.begin), np.float32(self.end)
        steps = np.full(self.size, float(end - begin) / self.size)
        steps[0] = float(begin) + steps[0] / 2
        return np.minimum(steps.cumsum().astype(np.intp), length - 1)[:: -1 if self.reversed else 1]


class Placement(NamedTuple):
    """In the coordinates of the image as it is stored. If `transposed`, x runs down the output."""

    x: Axis
    y: Axis
    transposed: bool

    @property
    def size(self) -> tuple[int, int]:
        """The width and height of the resized image, before any padding."""
        return (self.y.size, self.x.size) if self.transposed else (self.x.size, self.y.size)


@dataclass(frozen=True)
class Framing:
    """The arguments of `Decode` that decide the geometry. `resize` is 0 for none."""

    crop: Crop
    height: int
    width: int
    resize: int
    flip: bool
    scale: tuple[float, float]
    ratio: tuple[float, float]
    floor_center: bool = False

    def at(self, height: int, width: int) -> "Framing":
        """For one of a list of sizes. A random crop's ratio follows its aspect, or a wide image would be stretched."""
        low, high = (each * width / height for each in self.ratio)
        return replace(self, height=height, width=width, ratio=(low, high))

    def draw(self, keys: Keys) -> NDArray[np.float64]:
        """Each record's random choices, shaped (keys, DRAWS).

        A row is the flip (0 or 1), the crop's left and top as shares of their possible range, and then for each
        attempt at a crop its squared width and squared height as shares of the image's area.
        """
        draws = uniform(keys, DRAWS)
        draws[:, 0] = self.flip & (draws[:, 0] < 0.5)
        area = self.scale[0] + draws[:, 3::2] * (self.scale[1] - self.scale[0])
        ratio = self.ratio[0] * np.exp(draws[:, 4::2] * math.log(self.ratio[1] / self.ratio[0]))
        draws[:, 3::2], draws[:, 4::2] = area * ratio, area / ratio
        return draws

    def place(self, draws: Sequence[float], width: int, height: int, orientation: int = 1) -> Placement:
        """The crop of an image stored at this size with this EXIF orientation. It is chosen on the upright image."""
        transposed = orientation >= 5
        if transposed:
            width, height = height, width
        x, y = self._random_crop(draws, width, height) if self.crop == "random" else self._resized(width, height)
        x = x._replace(reversed=bool(draws[0]))
        if orientation in (2, 3, 6, 7):
            x = x.mirrored(width)
        if orientation in (3, 4, 7, 8):
            y = y.mirrored(height)
        return Placement(y, x, True) if transposed else Placement(x, y, False)

    def _random_crop(self, draws: Sequence[float], width: int, height: int) -> tuple[Axis, Axis]:
        """As torchvision's RandomResizedCrop: the first attempt that fits, else the centre at the nearest ratio."""
        for wide, tall in zip(draws[3::2], draws[4::2], strict=True):
            w, h = round(math.sqrt(width * height * wide)), round(math.sqrt(width * height * tall))
            if 0 < w <= width and 0 < h <= height:
                left, top = int(draws[1] * (width - w + 1)), int(draws[2] * (height - h + 1))
                break
        else:
            w = min(max(round(height * self.ratio[1]), 1), width)
            h = min(max(round(width / self.ratio[0]), 1), height)
            left, top = (width - w) // 2, (height - h) // 2
        return Axis(left, left + w, self.width), Axis(top, top + h, self.height)

    def corner(self, placement: Placement) -> tuple[int, int]:
        """The padding to the left of the resized image, and above it."""
        width, height = placement.size
        return ((self.width - width) // 2, (self.height - height) // 2) if self.crop == "pad" else (0, 0)

    def _resized(self, width: int, height: int) -> tuple[Axis, Axis]:
        """As torchvision's Resize and then, with a crop, its CenterCrop, rounding included."""
        w, h = max(self.width, self.resize), max(self.height, self.resize)
        if self.crop != "stretch":
            w, h = _fit(width, height, w, h) if self.crop == "pad" else _cover(width, height, w, h)
        kept_width, kept_height = (w, h) if self.crop in (None, "pad") else (self.width, self.height)
        return self._middle(width, w, kept_width), self._middle(height, h, kept_height)

    def _middle(self, source: int, resized: int, kept: int) -> Axis:
        first = float((resized - kept) // 2 if self.floor_center else round((resized - kept) / 2))
        return Axis(first * source / resized, (first + kept) * source / resized, kept)


def _cover(width: int, height: int, least_width: int, least_height: int) -> tuple[int, int]:
    """The smallest size of the same aspect that is at least this wide and this high."""
    if least_width * height >= least_height * width:
        return least_width, least_width * height // width
    return least_height * width // height, least_height


def _fit(width: int, height: int, most_width: int, most_height: int) -> tuple[int, int]:
    """The largest size of the same aspect, to the nearest pixel, that is at most this wide and this high."""
    if most_width * height <= most_height * width:
        return most_width, max(1, (2 * height * most_width + width) // (2 * width))
    return max(1, (2 * width * most_height + height) // (2 * height)), most_height
