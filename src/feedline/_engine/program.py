"""`Program`: all that a loader knows of a dataset or a stream."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

from feedline._engine.batching import Batching
from feedline._engine.feed import Feed
from feedline._engine.workers import WorkerConfig, WorkerStats
from feedline._ops.chain import Split
from feedline._ops.context import Cursors
from feedline._ops.operation import Target
from feedline._plan.order import Picks
from feedline._plan.schedule import Position, Schedule
from feedline._ranks import Collective
from feedline._workers.buffers import BufferPool


class Runtime(NamedTuple):
    """What a loader lends to the program that it opens. By default the work runs in the caller."""

    config: WorkerConfig = WorkerConfig(workers=0)
    stats: WorkerStats | None = None
    ranks: Collective | None = None
    """A group with one rank for each shard, if one is known."""
    cursors: Callable[[], Cursors] = dict
    """The stream's cursors that were last loaded or delivered."""
    unread: Callable[[], int] = int
    """How many positions `skip` has moved past those cursors."""
    buffers: BufferPool | None = None
    deliver: Callable[[Feed], Feed] = lambda feed: feed
    """Wraps the feed of arrays, to make tensors, copy them to a device or add loss weights."""


@dataclass(frozen=True)
class Program(ABC):
    """An immutable plan for batches. There are two planners: `DatasetProgram` and `StreamProgram`."""

    batching: Batching
    is_planned: ClassVar[bool]
    """Whether the schedule alone tells the records of every step."""

    @property
    @abstractmethod
    def is_endless(self) -> bool: ...

    @property
    def needs_shuffle(self) -> bool:
        """Whether a framework that shuffles by default should."""
        return False

    @abstractmethod
    def schedule(self, shard: int = 0, shards: int = 1, accumulate: int = 1, limit: int | None = None) -> Schedule: ...

    @abstractmethod
    def open(self, schedule: Schedule, runtime: Runtime) -> Feed: ...

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """For a state: all that a position depends on for its meaning, and nothing about where the data is mounted."""

    @property
    def record_inputs(self) -> str | None:
        """For messages: what decides the record count and the fingerprint of `identity`, if it is more than files."""
        return None

    @property
    def pairs_records(self) -> bool:
        """Whether records are mixed with partners anywhere in it, as by `Mixup`."""
        return False

    @abstractmethod
    def mix_state(self) -> Any:
        """The "mix" entry of a state, or None."""

    @property
    def mix_has_changed(self) -> bool:
        """Whether a resume has changed its mix, so that the plan of earlier steps is lost."""
        return False

    @abstractmethod
    def restored(self, mix_state: Any, position: Position, cursors: Cursors) -> Self:
        """The program that goes on from a state. Raises `StateError` if a mix has changed and may not."""

    def gather_cursors(self, ours: Cursors, ranks: Collective) -> Cursors:
        """The cursors of all shards."""
        return ours

    @abstractmethod
    def locator(self) -> Callable[[Picks, int], str]:
        """For `explain`: what finds the file and line of a planned record."""

    def split(self, target: Target) -> tuple[Self, Split] | None:
        """A program that leaves part of its last heavy operation to `target`, and what is left."""
        return None
