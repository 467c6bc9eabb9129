from collections.abc import Iterable, Sequence
from enum import Enum

import numpy as np
from numpy.typing import NDArray

from feedline.vision._format import Format
from feedline.vision._geometry import Framing
from feedline.vision._settings import View

HAS_AVX2: bool

class Outcome(Enum):
    UNSUPPORTED = 1
    UNREADABLE = 2
    TRUNCATED = 3
    OVERSIZED = 4
    OUT_OF_MEMORY = 5

class Job:
    """One task's images: paths, encoded bytes or RGB arrays, contiguous or planar. Anything else is unsupported.

    `image_of` gives each record's image. A view comes with its crops, its steps, and its batch if it has a crop.
    """

    def __init__(
        self,
        images: Iterable[object],
        image_of: Sequence[int],
        views: Iterable[tuple[View, NDArray[np.float64], NDArray[np.float64], NDArray[np.uint8] | None]],
        *,
        exif: bool,
        dct_scaling: bool,
        max_pixels: int,
        avx2: bool,
    ) -> None: ...
    def run(self) -> None:
        """Decodes images into the batches until none is left, without the GIL. Any number of threads may call it."""

    def finish(self, image: int, pixels: NDArray[np.uint8], orientation: int, /) -> None:
        """Does the same for one image that was decoded elsewhere. Threads may call it for different images."""

    def failures(self) -> list[tuple[int, Outcome, int, int, int]]:
        """(image, outcome, errno, width, height) of each that was not decoded, once every `run` has returned."""

    def stored(self, image: int, /) -> tuple[int, int, int]:
        """The width, height and orientation of an image that was decoded."""

    def take(self, view: int, record: int, /) -> NDArray[np.uint8]:
        """An output of a view with no batch, shaped (3, height, bytes in a row). It can be taken once."""

def mix(
    images: NDArray[np.uint8], mixings: NDArray[np.int64], format: Format, batch: NDArray[np.uint8], *, avx2: bool
) -> None:
    """The native twin of `mixed_images`, for RGB bytes. It runs without the GIL."""

def place(
    framing: Framing, draws: NDArray[np.float64], width: int, height: int, orientation: int, /
) -> tuple[tuple[float, float, int, bool], tuple[float, float, int, bool], bool]:
    """The native twin of `Framing.place`, for one row of draws."""
