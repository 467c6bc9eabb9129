"""Random erasing."""

import math
from dataclasses import dataclass

import numpy as np

from feedline._plan.keys import Keys, uniform
from feedline.vision._augmentation import Augmentation
from feedline.vision._steps import Canvas, Kind, Steps, steps_of

_ATTEMPTS = 10
_LEAST_AREA, _MOST_AREA, _THINNEST = 0.02, 1 / 3, 0.3


@dataclass(frozen=True)
class Erase(Augmentation):
    """Fills a box of 2% to a third of the image with noise, as timm's random erasing does in its "pixel" mode.

    The noise is standard normal once it is normalised, except that it is held to the range of uint8.
    """

    p: float = 0.25
    _tag = "Erase"

    def _draw(self, keys: Keys, canvas: Canvas) -> Steps:
        height, width = canvas.height, canvas.width
        draws = uniform(keys, 3 + 2 * _ATTEMPTS)
        area = height * width * (_LEAST_AREA + draws[:, 3::2] * (_MOST_AREA - _LEAST_AREA))
        aspect = np.exp((2 * draws[:, 4::2] - 1) * math.log(_THINNEST))
        across, down = np.rint(np.sqrt(area / aspect)), np.rint(np.sqrt(area * aspect))
        fits = (across < width) & (down < height)
        first = np.arange(len(keys))[:, None], fits.argmax(axis=1)[:, None]
        across, down = across[first], down[first]
        left, top = np.floor(draws[:, 1:2] * (width - across + 1)), np.floor(draws[:, 2:3] * (height - down + 1))
        box = left / width, top / height, (left + across) / width, (top + down) / height
        return np.where(fits[first][..., None], steps_of(Kind.ERASE, draws[:, :1] * 2.0**53, *box), 0)
