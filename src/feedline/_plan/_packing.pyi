from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

MOST_RECORDS: int
"""The largest `size` for `add_shuffled`."""

def fill_rows(sizes: NDArray[np.int64], room: int, order: NDArray[np.int64], rows: NDArray[np.int64], /) -> None:
    """As `fill_rows_in_python` in packing.py. Each size must be from 1 up to `room`. It releases the GIL."""

def add_shuffled(
    sums: NDArray[np.uint32],
    offset: int,
    lengths: NDArray[np.int32],
    first: int,
    size: int,
    round_keys: Sequence[int],
    /,
) -> None:
    """Adds the length of each record from `first` on to `sums[(offset + position) // CHUNK]`. It releases the GIL.

    The position is the one that `_feistel.walk` maps to the record. A negative length counts as 0, and sums wrap.
    """
