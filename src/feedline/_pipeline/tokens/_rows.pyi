import numpy as np
from numpy.typing import NDArray

from feedline._pipeline.tokens.ragged import Ragged

def pad(rows: Ragged, fill: int, left: bool, padded: NDArray[np.int64], mask: NDArray[np.int64], /) -> None:
    """Writes the rows into `padded`, with `fill` on their left or right, and into `mask` 1 where their values lie."""
