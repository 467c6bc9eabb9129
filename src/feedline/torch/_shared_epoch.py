"""An epoch that a process shares with the workers of its `DataLoader`."""

from typing import Any

import torch

from feedline._plan.keys import derive

_RANKS = 64  # On one machine. Ranks that are spawned with one dataset share its memory, so each has a row.
_WORKERS = 255


class SharedEpoch:
    """The epoch, in shared memory, since workers hold copies of the dataset and often last only one loop.

    A row holds the epoch, and for each worker a hash of the last loop that it finished.
    """

    def __init__(self) -> None:
        self.__setstate__({"rows": torch.zeros(_RANKS, 1 + _WORKERS, dtype=torch.int64)})

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.rows = state["rows"].share_memory_()

    def get(self, rank: int) -> int:
        return int(self.rows[rank % _RANKS, 0])

    def set(self, rank: int, epoch: int) -> None:
        self.rows[rank % _RANKS, 0] = epoch

    def restart(self, rank: int, epoch: int) -> None:
        self.rows[rank % _RANKS, 1:] = 0
        self.set(rank, epoch)

    def finish(self, rank: int, epoch: int, loop: int, worker: int, workers: int) -> None:
        """Notes a worker's end. Only the last advances the epoch, or a slow worker would start in the next one."""
        finished, this_loop = self.rows[rank % _RANKS, 1 : 1 + workers], derive(epoch, loop) >> 1
        finished[worker] = this_loop
        if (finished == this_loop).all():
            self.restart(rank, epoch + 1)
