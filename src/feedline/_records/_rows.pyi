from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline._records.ragged import Ragged

class Opened:
    """Keeps arrays open between calls. `pad` uses one that it finds as `rows.arrays.opened`."""

    def __init__(self, arrays: Mapping[int, NDArray[Any]], /) -> None: ...

def pad(rows: Ragged, fill: int, left: bool, padded: NDArray[np.int64], mask: NDArray[np.int64], /) -> None:
    """Writes the rows into `padded`, with `fill` on their left or right, and into `mask` 1 where their values lie."""
