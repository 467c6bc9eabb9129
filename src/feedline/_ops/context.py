"""One task in progress, and what it hands back."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, NamedTuple, Self

from feedline._plan.schedule import Position
from feedline._workers.task import Task
from feedline._workers.workspace import Workspace

Cursors = Mapping[int, tuple[int, Any]]
"""For some lanes of a stream: how many records each has given, and its cursor after them."""


class Skip(NamedTuple):
    """A record that `skip_errors` skipped."""

    record: int
    """Its index in the task."""
    where: str
    why: str
    limit: int


class Share(NamedTuple):
    """What one source of a mix has put into a record, a packed row or a micro-batch."""

    source: str | None
    """None until a mix has drawn it."""
    records: int
    tokens: int | None
    """Padding aside. None where the finished record tells them."""

    @classmethod
    def of(cls, source: str, inner: Iterable["Share"]) -> "Share":
        """One record that a mix draws from this source, whose own packing or mixing has left these shares."""
        tokens = [share.tokens for share in inner if share.tokens is not None]
        return cls(source, 1, sum(tokens) if tokens else None)


class Result(NamedTuple):
    """What a task made, usually a micro-batch, and what that cost."""

    value: Any
    records: int
    nbytes: int
    seconds: dict[str, float]
    skipped: Sequence[Skip]
    cursors: Cursors | None = None
    """A stream's cursors at the end of the last whole step."""
    following: Position | None = None
    """The next micro-batch's position, if the schedule cannot tell it or the feed has it at hand."""
    shares: Sequence[Share] = ()
    """A mix's total for each source in a micro-batch. In a stream's chunk: one for each record, or none."""


@dataclass(slots=True)
class TaskContext:
    """What the sources and operations of one task share."""

    workspace: Workspace
    indexes: Sequence[int]
    """For each record being read, its index in the task."""
    crashed: Sequence[tuple[int, str]] = ()
    may_draw: bool = True
    """False where the results are stored, so that random draws are refused."""
    seconds: dict[str, float] = field(default_factory=dict)
    skipped: list[Skip] = field(default_factory=list)
    shares: dict[int, Share] | None = None
    """If not None, mixes and packed rows note here what the record at each index of the task is made of."""

    @classmethod
    def of(cls, task: Task, workspace: Workspace, may_draw: bool = True) -> Self:
        return cls(workspace, task.indexes, task.crashed, may_draw)

    def at(self, indexes: Sequence[int]) -> "TaskContext":
        """The same context, for reading the records at these indexes of the task."""
        return TaskContext(
            self.workspace, indexes, self.crashed, self.may_draw, self.seconds, self.skipped, self.shares
        )

    def only(self, some: Sequence[int]) -> "TaskContext":
        """The same context, for reading some of its own records."""
        return self.at([self.indexes[n] for n in some])

    def charge(self, name: str, since: float) -> None:
        self.seconds[name] = self.seconds.get(name, 0.0) + perf_counter() - since
