"""What a worker lends to the task that it runs."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

NO_RECORD = -1


class Workspace:
    """Memory for batches, spare threads, and a place to show progress. This plain one has the heap and no threads."""

    def __init__(self, *, owns_process: bool = True) -> None:
        self.owns_process = owns_process
        """Whether no other task runs in this process meanwhile, so that global state is this one's to set."""
        self.beats = memoryview(bytearray(16)).cast("q")
        """How many marks were made, and the last one."""
        self.beats[1] = NO_RECORD

    def beat(self, record: int = NO_RECORD) -> None:
        """Notes progress, and the record at fault if the worker now dies or stalls."""
        self.beats[0] += 1
        self.beats[1] = record

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """An uninitialised contiguous array that can reach the caller without a copy."""
        return np.empty(shape, dtype)

    def together(self, work: Callable[[], object]) -> None:
        """Calls `work` on this thread and on any that are spare, and returns when every call has.

        Each call must take pieces from a common supply until none is left.
        """
        work()
