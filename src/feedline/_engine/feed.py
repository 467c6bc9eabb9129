"""What a loader takes its micro-batches from."""

from abc import ABC, abstractmethod

from feedline._ops.context import Made
from feedline._plan.schedule import Position


class Feed(ABC):
    """Gives the micro-batch at any position, and is fastest when asked for them in order."""

    @abstractmethod
    def take(self, position: Position) -> Made: ...

    @abstractmethod
    def close(self) -> None: ...
