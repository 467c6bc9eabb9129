"""What a worker lends to the task that it runs."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray


class Workspace:
    """Memory for batches, and spare threads. This plain one has the heap, and the calling thread alone."""

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """An uninitialised contiguous array that can reach the caller without a copy."""
        return np.empty(shape, dtype)

    def together(self, work: Callable[[], object]) -> None:
        """Calls `work` on this thread and on any that are spare, and returns when every call has.

        Each call must take pieces from a common supply until none is left.
        """
        work()
