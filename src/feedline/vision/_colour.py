"""The augmentations that change colours and detail, drawn as torchvision draws them."""

from dataclasses import dataclass

import numpy as np

from feedline._plan.keys import Keys, uniform
from feedline.vision import _arguments
from feedline.vision._augmentation import Augmentation
from feedline.vision._steps import MAX_SIGMA, Canvas, Kind, Steps, steps_of

Range = float | tuple[float, float]

_MOST_FACTOR = 100
_JITTERS = {"brightness": Kind.BRIGHTNESS, "contrast": Kind.CONTRAST, "saturation": Kind.SATURATION, "hue": Kind.HUE}


@dataclass(frozen=True)
class ColorJitter(Augmentation):
    """Changes brightness, contrast, saturation and hue by random amounts, in a random order.

    For the first three, `x` draws a factor from `max(0, 1 - x)` to `1 + x`. For the hue it draws a turn of the colour
    wheel from `-x` to `x`, at most 0.5. Any of them may be `(low, high)` instead.
    """

    brightness: Range = 0.0
    contrast: Range = 0.0
    saturation: Range = 0.0
    hue: Range = 0.0
    p: float = 1.0
    _tag = "ColorJitter"

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in _JITTERS:
            value, (least, same, most) = getattr(self, name), (-0.5, 0, 0.5) if name == "hue" else (0, 1, _MOST_FACTOR)
            if not isinstance(value, tuple | list):
                spread = _arguments.number(name, value, 0, most - same)
                value = max(least, same - spread), same + spread
            object.__setattr__(self, name, _arguments.between(name, value, least, most))

    def _draw(self, keys: Keys, canvas: Canvas) -> Steps:
        low, high = np.array([getattr(self, name) for name in _JITTERS]).T
        kinds = np.where((low == high) & (low == (1, 1, 1, 0)), Kind.NOTHING, list(_JITTERS.values()))
        draws = uniform(keys, 8)
        order = draws[:, 4:].argsort(kind="stable")
        return steps_of(kinds[order], low[order] + draws[:, :4] * (high - low)[order])


@dataclass(frozen=True)
class Grayscale(Augmentation):
    """Sets all three channels to the pixel's luma."""

    p: float = 1.0
    _tag = "Grayscale"

    def _draw(self, keys: Keys, canvas: Canvas) -> Steps:
        return steps_of(Kind.SATURATION, np.zeros((len(keys), 1)))


@dataclass(frozen=True)
class GaussianBlur(Augmentation):
    """Blurs with a standard deviation of `sigma` pixels, or one drawn from `(low, high)`. Edges are reflected."""

    sigma: Range = (0.1, 2.0)
    p: float = 1.0
    _tag = "GaussianBlur"

    def __post_init__(self) -> None:
        super().__post_init__()
        sigma = self.sigma if isinstance(self.sigma, tuple | list) else (self.sigma, self.sigma)
        object.__setattr__(self, "sigma", _arguments.between("sigma", sigma, 0, MAX_SIGMA))

    def _draw(self, keys: Keys, canvas: Canvas) -> Steps:
        low, high = np.array(self.sigma)
        return steps_of(Kind.BLUR, low + uniform(keys, 1) * (high - low))


@dataclass(frozen=True)
class Solarize(Augmentation):
    """Inverts every value from `threshold` up, on the scale of 0 to 255."""

    threshold: float = 128
    p: float = 1.0
    _tag = "Solarize"

    def __post_init__(self) -> None:
        super().__post_init__()
        if 0 < _arguments.number("threshold", self.threshold, 0, 256) < 1:
            raise ValueError(f"threshold is for pixels from 0 to 255, so {self.threshold} is wrong. Multiply by 255.")

    def _draw(self, keys: Keys, canvas: Canvas) -> Steps:
        return steps_of(Kind.SOLARIZE, np.full((len(keys), 1), self.threshold))
