from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

def walk(values: NDArray[np.int64], size: int, round_keys: Sequence[int], /) -> None:
    """Replaces each position in `range(size)` with the permutation's value there."""
