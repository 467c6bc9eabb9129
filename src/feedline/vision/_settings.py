"""The options of a `Decode` or of `Views`, in the form that every back end takes, and all that is drawn for them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline._ops.operation import Context
from feedline._plan.keys import Keys, subkeys
from feedline.vision._augmentation import Augmentation, draw_steps
from feedline.vision._format import UINT8, Channels, Format
from feedline.vision._geometry import DRAWS, Framing
from feedline.vision._steps import STEP, Canvas, Interpolation, Steps


class Drawn(NamedTuple):
    """The random choices for one view of each record."""

    crops: NDArray[np.float64]
    """Rows of `Framing.draw`."""
    steps: Steps


@dataclass(frozen=True)
class View:
    """How one output is made from an image."""

    framing: Framing
    interpolation: Interpolation
    augment: tuple[Augmentation, ...]
    format: Format
    mean: Channels
    """From 0 to 255. It fills what a warp or padding leaves empty, and with `std` shapes the noise of `Erase`."""
    std: Channels

    @property
    def is_random(self) -> bool:
        return self.framing.crop == "random" or self.framing.flip or bool(self.augment)

    def draw(self, keys: Keys) -> Drawn:
        canvas = Canvas(self.framing.height, self.framing.width, self.interpolation)
        return Drawn(self.framing.draw(keys), draw_steps(self.augment, keys, canvas))


class Settings(NamedTuple):
    views: tuple[View, ...]
    exif: bool
    dct_scaling: bool
    max_pixels: int

    @property
    def is_random(self) -> bool:
        return any(view.is_random for view in self.views)

    @property
    def is_plain(self) -> bool:
        """Whether it is one bilinear crop and no more, for which stored caches and their keys fix every bit."""
        view, *others = self.views
        is_bilinear = view.interpolation is Interpolation.BILINEAR
        return is_bilinear and not (others or view.augment or view.framing.crop in ("stretch", "pad"))

    def draw(self, count: int, context: Context) -> list[Drawn]:
        """For each view. The first one has the records' own keys."""
        if not self.is_random:
            return [Drawn(np.zeros((count, DRAWS)), np.zeros((count, 0, STEP)))] * len(self.views)
        keys, drawn = context.keys(), {}
        for view in set(self.views):  # Equal views are drawn together, since NumPy's cost is mostly for each call.
            numbers = [number for number, each in enumerate(self.views) if each == view]
            crops, steps = view.draw(np.concatenate([subkeys(keys, "view", n) if n else keys for n in numbers]))
            for nth, number in enumerate(numbers):
                rows = slice(nth * count, (nth + 1) * count)
                drawn[number] = Drawn(crops[rows], steps[rows])
        return [drawn[number] for number in range(len(self.views))]

    def as_uint8(self) -> "Settings":
        return self._replace(views=tuple(replace(view, format=UINT8) for view in self.views))
