"""What a worker lends to the task that it runs."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

NO_RECORD = -1
PARTNER = 1 << 32
"""Added to a record's index in a task, it stands for its partner, if that lies outside the task."""


class Workspace:
    """A task's memory for batches, spare threads and heartbeat. This base class uses the heap and no threads."""

    def __init__(self, *, owns_process: bool = True) -> None:
        self.owns_process = owns_process
        """Whether this task has the process to itself, and so may set global state."""
        self.beats = memoryview(bytearray(16)).cast("q")
        """The heartbeat: the number of beats so far, and the record of the last one."""
        self.beats[1] = NO_RECORD

    def beat(self, record: int = NO_RECORD) -> None:
        """Notes progress, and which record to blame if the worker now dies or stalls."""
        self.beats[0] += 1
        self.beats[1] = record

    def limit_cpu(self, seconds: float) -> None:
        """Has a supervised process killed if it computes for this long before the next call. 0 lifts the limit.

        A stall is never skipped, since storage may be at fault. Code that spins is the record's fault, as a crash is.
        """

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """An uninitialised contiguous array that can reach the caller without a copy."""
        return np.empty(shape, dtype)

    def together(self, work: Callable[[], object]) -> None:
        """Calls `work` on this thread and on any that are spare, and returns when every call has.

        Each call must take pieces from a shared queue until none is left.
        """
        work()
