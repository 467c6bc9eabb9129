"""One pass over a dataset, made in pieces by all ranks and their workers, and the key that it is stored under."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline._cache.identity import identity_of
from feedline._engine.work import RecordWork
from feedline._errors import DataError
from feedline._log import caution
from feedline._ops.context import Run, Skip
from feedline._ops.reader import Chain, Reader
from feedline._ops.records import Composite
from feedline._ops.skipping import SkipCount, SkipErrors, is_records_fault
from feedline._plan.keys import Ids
from feedline._plan.order import Order, Picks
from feedline._plan.schedule import Position, Task
from feedline._records.values import size_of
from feedline._sources.source import Blocked, Source, Stamped
from feedline._storage.chunked_build import ChunkedBuild, Start
from feedline._workers.buffers import BufferPool
from feedline._workers.choice import ExecutorChoice, open_pool, worker_count
from feedline._workers.pool import NotPicklable
from feedline._workers.supervisor import Supervisor
from feedline._workers.workspace import Workspace

Summarise = Callable[[Iterator["Read"]], NDArray[Any]]
"""Makes a piece's bytes from its records."""

_PROBES = 24
_SAMPLED = 4
_PIECE_BYTES = 8 << 20
_READ_BYTES = 1 << 19
_FEWEST_PIECES, _MOST_PIECES, _FEWEST_RECORDS = 64, 16384, 16
_WORTH_WORKERS = 0.5  # Seconds.
_TIMEOUT = 600.0  # Nothing waits at a collective, and a slow function is what caches are for.


@dataclass(frozen=True)
class Read:
    """Some records of a piece, less those that `skip_errors` passed."""

    records: Sequence[Any]
    positions: Ids
    span: range
    """The positions that were read, the passed ones too."""
    locate: Callable[[int], str]


@dataclass(frozen=True)
class Pass:
    """`order` is a base: each record once. `verb` is the method that asked, for messages."""

    reader: Reader
    order: Order
    verb: str
    version: str = ""
    workers: int | None = None
    executor: ExecutorChoice | None = None

    def __post_init__(self) -> None:
        source = self.reader.source
        if self.order.passes is None:
            raise ValueError(f"{self.verb} needs an end to the data.\nCall it on each source before mixing them.")
        if isinstance(source, Composite) and source.variation:
            raise ValueError(f"{self.verb} cannot come after {source.variation}.\nMove it before.")
        _refuse_randomness(self.reader, self.verb)

    @property
    def length(self) -> int:
        assert self.order.length is not None
        return self.order.length

    @property
    def origin(self) -> str:
        """The data, for people."""
        return (
            f"{self.length:,} records ({self.reader.locate(self._picks(np.arange(1)), 0)} and on)"
            if self.length
            else "no records"
        )

    @property
    def can_be_stored(self) -> bool:
        source = self.reader.source
        return bool(self.version) or isinstance(source, Stamped) or bool(_stamp(source))

    @cached_property
    def key(self) -> str:
        """Stands for all that the records depend on, as far as can be told without reading them all."""
        stamp = _stamp(self.reader.source)
        operations = [operation.identity for operation in self.reader.chain.operations]
        described = identity_of(self.version, stamp, self.length, str(self.order), operations)
        return identity_of(described, self._probed if self.reader.runs_user_code or not stamp else None)

    def pieces(self, folder: Path, suffix: str, summarise: Summarise, task: str) -> list[Path]:
        """All of them, after building those that `folder` lacks."""
        with self._started(summarise) as (start, size, at_once):
            pieces = ChunkedBuild(folder, -(-self.length // size), f".of-{size}{suffix}")
            pieces.build(start, at_once=at_once, task=task)
        return [pieces.path(number) for number in range(pieces.count)]

    def in_memory(self, summarise: Summarise) -> Iterator[NDArray[Any]]:
        """Every piece in order, made by this process alone."""
        with self._started(summarise) as (start, size, at_once):
            running = []
            for number in range(-(-self.length // size)):
                running.append(start(number))
                if len(running) >= at_once:
                    yield from map(np.array, running.pop(0)())
            for finish in running:
                yield from map(np.array, finish())

    def require_few_dropped(self, dropped: int) -> None:
        """Each rank saw its own pieces alone, or none, so the limit is held against the total."""
        if dropped > self.reader.skip_limit:
            raise DataError(
                f"{self.verb} left out {dropped} bad records, past skip_errors(limit={self.reader.skip_limit}).\n"
                "Mend the records that the log named, or raise the limit."
            )

    @contextmanager
    def _started(self, summarise: Summarise) -> Iterator[tuple[Start, int, int]]:
        """How to start a piece, the records in each, and how many to keep going."""
        if self.reader.runs_user_code and self._probe() != self._probed:
            raise _random_error(self.verb, "a function that gives another result each time")
        record_bytes, record_seconds = self._sample()
        size = min(_PIECE_BYTES // record_bytes, max(_FEWEST_RECORDS, -(-self.length // _FEWEST_PIECES)))
        size = max(1, size, -(-self.length // _MOST_PIECES))
        maker = PieceMaker(self.reader, self.order, summarise, max(1, _READ_BYTES // record_bytes), self.verb)
        is_quick = record_seconds * self.length < _WORTH_WORKERS and (self.workers, self.executor) == (None, None)
        workers = 0 if is_quick else worker_count(self.workers, self.executor)
        skips = SkipCount(f"the pass for {self.verb}")
        with ExitStack() as stack:
            submit = self._submitter(maker, workers, stack)

            def start(number: int) -> Callable[[], list[NDArray[Any]]]:
                picks = self._picks(np.arange(number * size, min((number + 1) * size, self.length)))
                result = submit(Task(Position(0, number, 0, number * size), picks, len(picks)))

                def finish() -> list[NDArray[Any]]:
                    try:
                        data, skipped = result()
                    except DataError as error:
                        error.add_note(f"skip_errors() must come before {self.verb} to guard its pass.")
                        raise
                    skips.add(skipped)
                    return [data]

                return finish

            yield start, size, 2 * workers or 1

    def _submitter(self, maker: "PieceMaker", workers: int, stack: ExitStack) -> Callable[[Task], Callable[[], Any]]:
        try:
            pool = open_pool(maker, self.executor or "process", workers, BufferPool()) if workers else None
        except NotPicklable as error:
            if self.executor is not None:
                raise
            caution(f"{error}\nUntil then the pass for {self.verb} runs in the caller.", RuntimeWarning)
            pool = None
        if pool is None:
            return lambda task: partial(maker, task, Workspace())
        stack.callback(pool.close)
        supervisor = Supervisor(maker, pool, _TIMEOUT)
        return lambda task: partial(supervisor.finish, task, pool.submit(task))

    @cached_property
    def _probed(self) -> str:
        return self._probe()

    def _probe(self) -> str:
        """A digest of a few records after the last of the user's functions. Built-in operations describe themselves."""
        operations = self.reader.chain.operations
        stop = max((place + 1 for place, step in enumerate(operations) if step.runs_user_code), default=0)
        results = self._tolerantly(replace(self.reader, chain=Chain(operations[:stop])), _PROBES)
        _refuse_randomness(self.reader, self.verb)
        return identity_of(results)

    def _sample(self) -> tuple[int, float]:
        """A record's bytes before or after the operations, on which all ranks agree, and its seconds. Both rough."""
        stored = self._tolerantly(Reader(self.reader.source), _PROBES)
        self._tolerantly(self.reader, 1)  # Whatever loads at first use must not count.
        start = perf_counter()
        finished = self._tolerantly(self.reader, _SAMPLED)
        seconds = (perf_counter() - start) / max(1, len(finished))
        return max(64, *(sum(map(size_of, part)) // max(1, len(part)) for part in (stored, finished))), seconds

    def _tolerantly(self, reader: Reader, count: int) -> list[Any]:
        """Fixed records, with None for a bad one: the pass itself reports those."""
        source, count = self.reader.source, min(count, self.length)
        is_dear = isinstance(source, Blocked) and source.obstacle is not None
        picks = self._picks(np.arange(count) * (1 if is_dear else self.length // max(1, count)))
        unguarded = tuple(step for step in reader.chain.operations if not isinstance(step, SkipErrors))
        reader, records = replace(reader, chain=Chain(unguarded)), []
        for place in range(count):
            try:
                records.append(
                    reader.read(picks[place : place + 1], Run(Workspace(), [0], may_draw=False), self.order)[0]
                )
            except Exception as error:
                if not is_records_fault(error):
                    raise
                records.append(None)
        return records

    def _picks(self, positions: Ids) -> Picks:
        return self.order.resolve(Picks.at(positions, 0))


@dataclass(frozen=True)
class PieceMaker(RecordWork):
    summarise: Summarise
    read_at_once: int
    verb: str

    def __call__(self, task: Task, workspace: Workspace) -> tuple[NDArray[Any], list[Skip]]:
        run = Run(workspace, range(len(task.picks)), task.condemned, may_draw=False)
        data = self.summarise(self._reads(task, run))
        _refuse_randomness(self.reader, self.verb)
        return data, run.skipped

    def _reads(self, task: Task, run: Run) -> Iterator[Read]:
        first = task.position.offset
        for start in range(0, len(task.picks), self.read_at_once):
            span = range(first, first + len(task.picks))[start : start + self.read_at_once]
            places = np.arange(start, start + len(span))
            records = self.reader.read(task.picks[places], run.only(places.tolist()), self.order)
            run.workspace.beat()
            if run.skipped:
                good = np.flatnonzero(~np.isin(places, [skip.place for skip in run.skipped]))
                records, places = [records[index] for index in good.tolist()], places[good]
            yield Read(records, first + places, span, partial(self.reader.locate, task.picks[places]))


def _stamp(source: Source) -> str:
    return source.stamp() if isinstance(source, Stamped | Composite) else source.fingerprint()


def _refuse_randomness(reader: Reader, verb: str) -> None:
    for operation in reader.chain.operations:
        if operation.is_random:
            raise _random_error(verb, f"{operation.name}, which draws random numbers")


def _random_error(verb: str, what: str) -> ValueError:
    return ValueError(
        f"{verb} cannot come after {what}: one draw would stand for every epoch.\nMove the random part after {verb}."
    )
