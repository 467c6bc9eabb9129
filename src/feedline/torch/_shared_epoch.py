"""An epoch that a process shares with the workers of its `DataLoader`."""

from typing import Any

import torch

from feedline._plan.keys import derive

_RANKS = 64  # On one machine. Ranks that are spawned with one dataset share its memory, so each has a row.
_WORKERS = 255


class SharedEpoch:
    """Workers hold copies of a dataset, and many last one loop, so only shared memory can count the epochs.

    A row holds the epoch, and for each worker a mark of the last loop that it finished.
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
        """The last of a loop's workers advances the epoch. Were it the first, a slow one would start in the next."""
        marks, mark = self.rows[rank % _RANKS, 1 : 1 + workers], derive(epoch, loop) >> 1
        marks[worker] = mark
        if (marks == mark).all():
            self.restart(rank, epoch + 1)
