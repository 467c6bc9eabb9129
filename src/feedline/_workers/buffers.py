"""Reusable memory for batches. A buffer is never reused while anyone holds a view of it."""

import math
import threading
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

SMALLEST_POOLED = 64 << 10  # Bytes. Below this the heap is as fast, and causes no page faults.
_KEPT_FREE = 16


def capacity_for(size: int) -> int:
    """`size` rounded up by at most a quarter, so that batches of nearly one size share buffers."""
    unit = 1 << max(size.bit_length() - 3, 12)
    return -(-size // unit) * unit


def lend(buffer: Any, returned: Callable[..., object], *arguments: object) -> NDArray[np.uint8]:
    """An array over `buffer`. `returned(*arguments)` runs once it, its views and tensors made of them are gone."""
    # The memoryview makes the lease the base of its own views. Without it they would not keep the lease alive.
    lease = np.frombuffer(memoryview(buffer), np.uint8)
    weakref.finalize(lease, returned, *arguments).atexit = False
    return lease


class BufferPool:
    """Reuses the buffers of large batches, to avoid the page faults of fresh memory. Thread-safe."""

    def __init__(self, allocate: Callable[[int], NDArray[np.uint8]] = lambda size: np.empty(size, np.uint8)) -> None:
        self._allocate = allocate
        # Finalisers may run inside `_take`, so they append without the lock.
        self._free: deque[NDArray[np.uint8]] = deque(maxlen=_KEPT_FREE)
        self._lock = threading.Lock()

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size < SMALLEST_POOLED or np.dtype(dtype).hasobject:
            return np.empty(shape, dtype)
        buffer = self._take(capacity_for(size))
        return lend(buffer, self._free.append, buffer)[:size].view(dtype).reshape(shape)

    def _take(self, capacity: int) -> NDArray[np.uint8]:
        with self._lock:
            for _ in range(len(self._free)):
                buffer = self._free.pop()
                if capacity <= len(buffer) <= 2 * capacity:
                    return buffer
                self._free.appendleft(buffer)
        return self._allocate(capacity)
