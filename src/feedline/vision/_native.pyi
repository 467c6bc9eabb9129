from collections.abc import Iterable
from enum import Enum

import numpy as np
from numpy.typing import NDArray

from feedline.vision._format import Format
from feedline.vision._geometry import Framing

HAS_AVX2: bool

class Outcome(Enum):
    UNSUPPORTED = 1
    UNREADABLE = 2
    TRUNCATED = 3
    OVERSIZED = 4
    OUT_OF_MEMORY = 5

class Job:
    """One task's images: paths, encoded bytes or RGB arrays, contiguous or planar. Anything else is unsupported."""

    def __init__(
        self,
        images: Iterable[object],
        draws: NDArray[np.float64],
        batch: NDArray[np.uint8] | None,
        framing: Framing,
        format: Format,
        *,
        exif: bool,
        dct_scaling: bool,
        max_pixels: int,
        avx2: bool,
    ) -> None: ...
    def run(self) -> None:
        """Decodes images into the batch until none is left, without the GIL. Any number of threads may call it."""

    def failures(self) -> list[tuple[int, Outcome, int, int, int]]:
        """(index, outcome, errno, width, height) of each image that was not decoded, once every `run` has returned."""

    def take(self, index: int) -> NDArray[np.uint8]:
        """An image of a job with no batch, shaped (3, height, bytes in a row). It can be taken once."""

def place(
    framing: Framing, draws: NDArray[np.float64], width: int, height: int, orientation: int, /
) -> tuple[tuple[float, float, int, bool], tuple[float, float, int, bool], bool]:
    """The native twin of `Framing.place`, for one row of draws."""
