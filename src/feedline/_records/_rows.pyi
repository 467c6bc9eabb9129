from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

class Opened:
    """Keeps arrays open between calls. `pad` and `join` use one that they find as `rows.arrays.opened`."""

    def __init__(self, arrays: Mapping[int, NDArray[Any]], /) -> None: ...

def pad(rows: Any, fill: int, left: bool, padded: NDArray[np.int64], mask: NDArray[np.int64], /) -> None:
    """Writes a `Ragged` into `padded`, with `fill` on the left or right, and into `mask` 1 where its values lie."""

def join(rows: Any, values: NDArray[np.int64], /) -> None:
    """Writes a `Ragged` end to end into `values`."""

def flatten(rows: list[list[Any]], values: NDArray[np.int64], /) -> bool:
    """Writes the lists end to end into `values`. False unless all items are exactly `int`, and fit in 64 bits."""
