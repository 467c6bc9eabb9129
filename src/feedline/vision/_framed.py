"""The workers' half of `Decode` under DALI: reading each image and placing its crop, which leaves only the pixels.

It lies here so that a worker process need import neither DALI nor torch.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from feedline._ops.operation import Context
from feedline.vision import _decode as whole
from feedline.vision._exif import orientation
from feedline.vision._faults import BadImage
from feedline.vision._geometry import Axis, Placement
from feedline.vision._inputs import Input
from feedline.vision._jpeg import plain_header
from feedline.vision._opening import open_encoded


@dataclass(frozen=True, slots=True)
class Framed:
    """An encoded image that DALI can read, its stored size, and the part of it that becomes the output."""

    data: bytes
    width: int
    height: int
    placement: Placement
    draws: Sequence[float] = ()

    @classmethod
    def finished(cls, pixels: NDArray[np.uint8]) -> Self:
        """CHW pixels as a PPM file, which DALI's graph passes through unchanged."""
        _, height, width = pixels.shape
        data = b"P6 %d %d 255\n" % (width, height) + pixels.transpose(1, 2, 0).tobytes()
        return cls(data, width, height, Placement(Axis(0, width, width), Axis(0, height, height), False))

    @property
    def nbytes(self) -> int:
        return len(self.data)


class Decode(whole.Decode):
    """Gives `Framed` images in place of pixels. It keeps its parent's name, by which the crops are keyed.

    DALI gets the plain JPEGs. All else is decoded here as without DALI, so that colours, errors and therefore stand-ins
    are those of the other back ends.
    """

    @classmethod
    def of(cls, decode: whole.Decode) -> Self:
        return cls(**asdict(decode))

    @cached_property
    def _to_bytes(self) -> whole.Decode:
        return replace(whole.Decode(**asdict(self)), normalize=None, dtype=None)

    def _decode(self, images: Sequence[Input], context: Context) -> list[Framed]:
        draws = self._draws(len(images), context).tolist()
        framed = {}
        for index, image in enumerate(images):
            context.workspace.beat()
            if (one := self._frame(_encoded(image, self.max_pixels), draws[index])) is not None:
                framed[index] = one
        if left := [index for index in range(len(images)) if index not in framed]:
            theirs = replace(context, keys=lambda: context.keys()[left], locate=lambda n: context.locate(left[n]))
            pixels = self._to_bytes._decode([images[index] for index in left], theirs)
            framed.update(zip(left, map(Framed.finished, pixels), strict=True))
        return [framed[index] for index in range(len(images))]

    def _frame(self, data: bytes, draws: Sequence[float]) -> Framed | None:
        if (header := plain_header(data)) is None:
            return None
        width, height, exif = header
        placement = self._framing.place(draws, width, height, orientation(exif) if self.exif else 1)
        if max(width * height, placement.x.size * placement.y.size) > self.max_pixels:
            return None
        return Framed(data, width, height, placement, draws)


def _encoded(image: Input, max_pixels: int) -> bytes:
    """Empty for what is decoded already, and for what cannot be read: feedline's own decoder will say why."""
    if isinstance(image, str | bytes) or (isinstance(image, np.ndarray) and image.ndim == 1):
        with suppress(BadImage, OSError), open_encoded(image, max_pixels) as file:
            return file.read()
    return b""
