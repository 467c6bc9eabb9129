"""One task in progress, and what it hands back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from time import perf_counter
from typing import Any, NamedTuple

from feedline._plan.schedule import Position
from feedline._workers.workspace import Workspace


class Skip(NamedTuple):
    """A record that `skip_errors` passed."""

    place: int
    where: str
    why: str
    limit: int


class Place(NamedTuple):
    """Where a stream stands after a micro-batch."""

    cursors: Mapping[int, tuple[int, Any]]
    """For some lanes, at the last step's end: how many records each has given, and its cursor there."""
    following: Position | None = None
    """The next position, if the plan cannot tell."""


class Made(NamedTuple):
    """A micro-batch and what it cost."""

    batch: Any
    records: int
    nbytes: int
    seconds: dict[str, float]
    skipped: Sequence[Skip]
    place: Place | None = None


@dataclass(slots=True)
class Run:
    """What the readers of one task share."""

    workspace: Workspace
    places: Sequence[int]
    """For each record being read, its place in the task."""
    condemned: Sequence[tuple[int, str]] = ()
    """Places whose record kills its worker, and how. One comes twice if the stand-in does too."""
    may_draw: bool = True
    """False where the results are stored, and draws therefore refused."""
    seconds: dict[str, float] = field(default_factory=dict)
    skipped: list[Skip] = field(default_factory=list)

    def only(self, indexes: Sequence[int]) -> Run:
        """The same run, for reading some of the records."""
        return replace(self, places=[self.places[index] for index in indexes])

    def charge(self, name: str, since: float) -> None:
        self.seconds[name] = self.seconds.get(name, 0.0) + perf_counter() - since
