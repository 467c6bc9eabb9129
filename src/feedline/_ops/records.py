"""Sources whose records come from other datasets."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline._ops.context import Run
from feedline._plan.keys import Ids
from feedline._plan.order import Picks
from feedline._sources.source import Source
from feedline._workers.workspace import Workspace


class Composite(Source):
    """What a number stands for may depend on the epoch, so these read picks. The plain methods see epoch 0."""

    @property
    def skip_limit(self) -> int:
        return 0

    @property
    def remote_bytes(self) -> float:
        """As `Stamped.remote_bytes`."""
        return 0

    def prefetch_picks(self, picks: Picks) -> None:
        """As `Stamped.prefetch`."""

    @property
    @abstractmethod
    def runs_user_code(self) -> bool: ...

    @property
    @abstractmethod
    def variation(self) -> str | None:
        """What makes its records differ from epoch to epoch, if anything does."""

    @abstractmethod
    def stamp(self) -> str:
        """As `Stamped.stamp`, or empty if a part has none."""

    @abstractmethod
    def read_picks(self, picks: Picks, run: Run) -> Sequence[Any]: ...

    @abstractmethod
    def locate_pick(self, pick: Picks) -> str: ...

    def read(self, ids: Ids) -> Sequence[Any]:
        return self.read_picks(Picks.at(ids, 0), Run(Workspace(), range(len(ids))))

    def locate(self, index: int) -> str:
        return self.locate_pick(Picks.at(np.array([index]), 0))
