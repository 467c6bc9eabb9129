"""Stages that run operations on single records, a chunk at a time in the workers."""

from __future__ import annotations

from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from time import perf_counter
from typing import Any, NamedTuple, Self

import numpy as np

from feedline._errors import DataError
from feedline._log import report
from feedline._ops.context import Run, Skip
from feedline._ops.operation import Operation
from feedline._ops.reader import Chain
from feedline._ops.skipping import SkipErrors
from feedline._plan.keys import derive
from feedline._plan.order import Picks
from feedline._records.values import copied, size_of
from feedline._streams.crew import Stages, Working
from feedline._streams.sifting import Sieve
from feedline._streams.stage import Cursor, Derived, Item, Lane, Origin
from feedline._workers.workspace import Workspace

_FIRST_CHUNK, _LARGEST_CHUNK = 4, 1024
_CHUNK_SECONDS, _CHUNK_BYTES = (0.01, 0.1), 1 << 20
_AHEAD = 2
_MOST_DROPPED = 1 << 19  # In a row, in one lane.


class Chunk(NamedTuple):
    picks: Picks
    origins: Sequence[Origin]
    records: Sequence[Any] | None = None
    """None where the stage reads them itself."""
    condemned: tuple[tuple[int, str], ...] = ()
    gathering: float = 0.0
    """Seconds that the stages before took to give those records."""


class Done(NamedTuple):
    records: list[Any]
    places: list[int]
    skipped: list[Skip]
    seconds: dict[str, float]
    nbytes: int


Supply = Callable[[int], tuple[Chunk, Sequence[Cursor]] | None]
"""Up to this many more records, and the cursor after each; None at the lane's end."""


@dataclass(frozen=True, eq=False)
class Chunked(Working):
    chain: Chain = field(default=Chain(), kw_only=True)
    own_seed: int = field(default=0, kw_only=True)
    """That of the data before it was mixed. It keys the draws, together with the whole stream's."""

    @abstractmethod
    def supply(self, lane: Lane, cursor: Cursor) -> Supply: ...

    @abstractmethod
    def read(self, chunk: Chunk, places: list[int], run: Run) -> Sequence[Any]: ...

    def then(self, operation: Operation) -> Self:
        return replace(self, chain=self.chain.then(operation))

    def open(self, lane: Lane, cursor: Cursor) -> Iterator[Item]:
        return self._items(lane, self.supply(lane, cursor))

    def work(self, order: Chunk, workspace: Workspace, stages: Stages) -> Any:
        run = Run(workspace, range(len(order.picks)), order.condemned)

        def read(places: list[int]) -> Sequence[Any]:
            return self.read(order, places, run.only(places))

        records, places = Sieve(
            self.chain,
            derive(self.own_seed, stages.seed),
            order.picks,
            read,
            lambda n: stages.where(order.origins[n]),
            run,
        )()
        records = list(records)
        return Done(records, places, run.skipped, run.seconds, max(_bytes_in(records), _bytes_in(order.records or ())))

    def locate_in(self, order: Chunk, place: int, stages: Stages) -> str:
        return stages.where(order.origins[max(place, 0)])

    def trials(self, order: Chunk) -> dict[int, Any]:
        def alone(place: int) -> Chunk:
            part, condemned = slice(place, place + 1), tuple((0, why) for at, why in order.condemned if at == place)
            return Chunk(order.picks[part], order.origins[part], order.records and order.records[part], condemned)

        return {place: alone(place) for place in range(len(order.picks))}

    def without(self, order: Chunk, place: int, why: str) -> Chunk | None:
        limit = max((step.limit for step in self.chain.operations if isinstance(step, SkipErrors)), default=0)
        return order._replace(condemned=(*order.condemned, (place, why))) if len(order.condemned) < limit else None

    def _items(self, lane: Lane, supply: Supply) -> Iterator[Item]:
        crew, dropped = lane.crew, 0
        ahead: deque[tuple[Chunk, Sequence[Cursor], Callable[[], Done]]] = deque()

        def wants_more() -> bool:
            return len(ahead) < (_AHEAD if crew.workers else 1) or (
                len(ahead) < 2 * crew.workers and crew.has_idle_workers
            )

        while True:
            while wants_more() and (supplied := supply(crew.notes.get(self, _FIRST_CHUNK))):
                ahead.append((*supplied, crew.submit(self, supplied[0])))
            if not ahead:
                return
            chunk, cursors, finish = ahead.popleft()
            done = finish()
            crew.seconds.update(done.seconds)
            crew.busy += sum(done.seconds.values())
            crew.notes[self] = _next_size(chunk, done, crew.notes.get(self, _FIRST_CHUNK), crew.busy)
            dropped = 0 if done.places else self._count_dropped(dropped, len(cursors), lane)
            if done.places:
                crew.notes[self, "has passed"] = True
            # A skip counts once the lane has come to it, so that it counts the same after a resume.
            skips = deque(sorted(done.skipped))
            for record, place in zip(done.records, done.places, strict=True):
                while skips and skips[0].place <= place:
                    crew.skipped.append(skips.popleft())
                yield record, cursors[place], chunk.origins[place]
            crew.skipped += skips

    def _count_dropped(self, before: int, more: int, lane: Lane) -> int:
        # Where nothing has passed yet, in any lane, a mistake is likelier than a strict filter.
        most = _MOST_DROPPED if (self, "has passed") in lane.crew.notes else _MOST_DROPPED // 16
        if before < most <= before + more:
            problem = f"No record of the last {most:,} in lane {lane.number} has passed the stream's filters."
            if self.may_be_endless:
                raise DataError(f"{problem}\nCheck the filters, or apply so strict a one in the source itself.")
            report(f"{problem} Reading on.")
        return before + more


@dataclass(frozen=True, eq=False)
class Mapped(Chunked, Derived):
    """Operations on what another stage yields. Their draws are keyed by each record's place in its lane."""

    def supply(self, lane: Lane, cursor: Cursor) -> Supply:
        taken, inner = cursor or (0, None)
        items = enumerate(self.parent.open(lane, inner), taken)

        def supply(size: int) -> tuple[Chunk, list[Cursor]] | None:
            begun = perf_counter()
            if not (numbered := list(islice(items, size))):
                return None
            picks = Picks.at(np.array([nth for nth, _ in numbered]) * lane.lanes + lane.number, lane.lap)
            records, cursors, origins = zip(*(item for _, item in numbered), strict=True)
            return Chunk(picks, origins, records, gathering=perf_counter() - begun), [
                (nth + 1, at) for (nth, _), at in zip(numbered, cursors, strict=True)
            ]

        return supply

    def read(self, chunk: Chunk, places: list[int], run: Run) -> Sequence[Any]:
        assert chunk.records is not None
        return [copied(chunk.records[place]) for place in places]  # They may be needed again.

    def locate(self, number: int, epoch: int) -> str:
        raise NotImplementedError("Its records keep the origins that they came with.")

    def __str__(self) -> str:
        return f"{self.parent}.map(...)"


def _bytes_in(records: Sequence[Any]) -> int:
    stride = len(records) // 8 + 1
    return size_of(list(records[::stride])) * stride


def _next_size(chunk: Chunk, done: Done, planned: int, busy: float) -> int:
    """Long chunks cost least, but every lane keeps two ahead. So they start short, for the first batch's sake."""
    seconds = min(_CHUNK_SECONDS[0] + busy / 256, _CHUNK_SECONDS[1])
    took = chunk.gathering + sum(done.seconds.values())
    fitting = len(chunk.picks) * min(seconds / max(took, 1e-6), _CHUNK_BYTES / max(done.nbytes, 1))
    return max(1, int(min(fitting, 2 * planned, _LARGEST_CHUNK)))
