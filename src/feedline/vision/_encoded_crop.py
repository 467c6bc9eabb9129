"""The workers' half of `Decode` under DALI: they read each image and choose its crop, and DALI makes the pixels.

This is outside `feedline.dali` so that a worker process imports neither DALI nor torch.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from feedline._ops.operation import Context
from feedline.vision._exif import orientation
from feedline.vision._faults import BadImage
from feedline.vision._geometry import Axis, Placement
from feedline.vision._inputs import Input
from feedline.vision._jpeg import plain_header
from feedline.vision._opening import open_encoded
from feedline.vision._pixels import decode_images, narrowed
from feedline.vision._settings import Settings


@dataclass(frozen=True, slots=True)
class EncodedCrop:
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


def place_crops(settings: Settings, images: Sequence[Input], context: Context) -> list[EncodedCrop]:
    """DALI gets the plain JPEGs. All else is decoded here, so colours, errors and stand-ins are as without DALI."""
    draws = settings.draw(len(images), context)[0].crops.tolist()
    crops = {}
    for index, image in enumerate(images):
        context.workspace.beat()
        if (crop := _place(settings, _encoded(image, settings.max_pixels), draws[index])) is not None:
            crops[index] = crop
    if left := [index for index in range(len(images)) if index not in crops]:
        pixels = decode_images(settings.as_uint8(), [images[index] for index in left], narrowed(context, left)).views[0]
        crops.update(zip(left, map(EncodedCrop.finished, pixels), strict=True))
    return [crops[index] for index in range(len(images))]


def _place(settings: Settings, data: bytes, draws: Sequence[float]) -> EncodedCrop | None:
    if (header := plain_header(data)) is None:
        return None
    width, height, exif = header
    placement = settings.views[0].framing.place(draws, width, height, orientation(exif) if settings.exif else 1)
    if max(width * height, placement.x.size * placement.y.size) > settings.max_pixels:
        return None
    return EncodedCrop(data, width, height, placement, draws)


def _encoded(image: Input, max_pixels: int) -> bytes:
    """The image's encoded bytes. Empty if it is decoded already, or unreadable: feedline's decoder then says why."""
    if isinstance(image, str | bytes) or (isinstance(image, np.ndarray) and image.ndim == 1):
        with suppress(BadImage, OSError), open_encoded(image, max_pixels) as file:
            return file.read()
    return b""
