"""The processes of `jax.distributed` as a `Collective`."""

import pickle
from typing import Any

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather


class JaxProcesses:
    sums_cheaply = False
    """A collective waits for all queued steps, and can deadlock with them if a prefetching thread calls it."""

    def __init__(self) -> None:
        self.rank: int = jax.process_index()
        self.size: int = jax.process_count()
        self.members = list(range(self.size))

    def sum(self, value: Any) -> Any:
        return sum(self.gather(value))

    def gather(self, value: Any) -> list[Any]:
        ours = np.frombuffer(pickle.dumps(value), np.uint8)
        sizes = process_allgather(np.int32(len(ours)))
        rows = process_allgather(np.pad(ours, (0, sizes.max() - len(ours))))
        return [pickle.loads(row[:size].tobytes()) for row, size in zip(rows, sizes, strict=True)]

    def cores_on_machine(self, ours: list[int]) -> list[list[int]]:
        return []  # JAX has no public store.


def world() -> JaxProcesses | None:
    is_initialized = getattr(jax.distributed, "is_initialized", None)  # An old JAX has none.
    return JaxProcesses() if is_initialized and is_initialized() else None
