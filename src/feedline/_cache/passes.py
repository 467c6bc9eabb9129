"""One pass over a dataset, made in chunks by all ranks and their workers, and the key that it is stored under."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline._cache.digest import digest_of
from feedline._cache.findings import Gap
from feedline._cache.identity import identify, warn_of_gaps
from feedline._cache.pass_work import Chunk, Encode, PassWork, Probe, Sample, read_singly, refuse_randomness
from feedline._engine.workers import WorkerConfig, Workers
from feedline._errors import DataError, printable
from feedline._log import announce, warn
from feedline._ops.context import Skip, TaskContext
from feedline._ops.reader import Reader
from feedline._ops.records import Supplied
from feedline._ops.skipping import SkipCount
from feedline._plan.keys import Ids
from feedline._plan.order import Order, Picks
from feedline._sources.source import VersionedSource
from feedline._storage.chunked_build import ChunkedBuild
from feedline._workers.choice import ExecutorChoice
from feedline._workers.pool import NotPicklable
from feedline._workers.task import Task
from feedline._workers.workspace import Workspace

_PROBES = 24
_TIMED = 4
_CHUNK_BYTES = 8 << 20
_SMALLEST_CHUNK_BYTES = 4 << 20  # Below this, a chunk's file costs as much as a built-in operation on its records.
_READ_BYTES = 2 << 20
_FEWEST_CHUNKS, _MOST_CHUNKS, _FEWEST_RECORDS = 64, 16384, 16
_WORTH_WORKERS = 1.0  # Seconds.
_TIMEOUT = 600.0  # Nothing waits at a collective, and a slow function is what caches are for.
_REMEDIES = dict.fromkeys(
    ("cache()", "filter()", "flat_map()", "batch(group_by=)", "batch_by_length()"),
    'Pass it version="1", and change that whenever they do.',
)
_CACHE_FIRST = 'Put cache(version="1") before it, and change that whenever they do.'
_STAYS_HERE = (
    "runs in this process alone, since workers would see other values in your modules or in the environment.\n"
    "Hand your function what it needs, as with functools.partial, instead of setting it in a module."
)


@dataclass(frozen=True)
class Pass:
    """`order` has each record once. `verb` is the method that asked, for messages."""

    reader: Reader
    order: Order
    verb: str
    version: str = ""
    workers: int | None = None
    executor: ExecutorChoice | None = None

    def __post_init__(self) -> None:
        if self.order.passes is None:
            raise ValueError(f"{self.verb} needs an end to the data.\nCall it on each source before mixing them.")
        if variation := self.order.base.variation or self.reader.records.variation:
            raise ValueError(f"{self.verb} cannot come after {variation}.\nMove it before.")
        refuse_randomness(self.reader, self.verb)

    @property
    def length(self) -> int:
        assert self.order.length is not None
        return self.order.length

    @property
    def description(self) -> str:
        """The data, for progress messages."""
        if not self.length:
            return "no records"
        return f"{self.length:,} records ({self.reader.locate(self.picks(np.arange(1)), 0)} and on)"

    @property
    def can_be_stored(self) -> bool:
        return bool(self.version or isinstance(self.reader.source, VersionedSource) or self.reader.records.stamp())

    @cached_property
    def key(self) -> str:
        """Stands for all that the records depend on, as far as can be told without reading them all."""
        stamp = self.reader.records.stamp()
        operations = [operation.identity for operation in self.reader.chain.operations]
        known = stamp or self.reader.records.partial_stamp()
        described, gaps, changing = identify(self.version, known, self.length, str(self.order), operations)
        if not self.version:
            gaps += [
                Gap(None, op.left_out, f"are read by {op.name}") for op in self.reader.chain.operations if op.left_out
            ]
            warn_of_gaps(gaps + changing, self.verb, _REMEDIES.get(self.verb, _CACHE_FIRST))
            described += "?" * bool(gaps)  # What 0.1.0 stored without a warning may be stale already.
        return digest_of(described, self._probe() if self.reader.runs_user_code or not stamp else None)

    def build(self, folder: Path, suffix: str, encode: Encode, about: str) -> list[Path]:
        """The files of all chunks, after making those that `folder` lacks."""
        with self._started(encode) as run:
            chunks = ChunkedBuild(folder, run.count, f".of-{run.size}{suffix}")
            chunks.build(run.start, at_once=2 * run.workers.count or 1, task=about)
        return [chunks.path(number) for number in range(chunks.count)]

    def in_memory(self, encode: Encode) -> Iterator[NDArray[Any]]:
        """Every chunk in order, made by this rank alone."""
        with self._started(encode) as run:
            results = run.workers.map(map(run.task, range(run.count)))
            for _ in range(run.count):
                yield np.array(*run.finish(results.__next__))

    def check_dropped(self, dropped: int, folder: Path | None) -> None:
        """Holds the total against the limit, and reports it: a rank saw its own chunks alone, and a later run none.

        `folder` is where the pass is stored, if it is.
        """
        again = f" Once they are repaired, delete {printable(str(folder))} to have them read again." if folder else ""
        if dropped > self.reader.skip_limit:
            raise DataError(
                f"{self.verb} left out {dropped} bad records, past skip_errors(limit={self.reader.skip_limit}).\n"
                f"Fix the records that the log named, or raise the limit.{again}"
            )
        if dropped and folder:
            announce(f"{self.verb} leaves out {dropped:,} of {self.length:,} records, which it found bad.{again}")

    @contextmanager
    def _started(self, encode: Encode) -> Iterator["_Run"]:
        work, config = PassWork(self.reader, self.order, self.verb, encode), self._config(self.workers)
        probes = self._spread(_PROBES)
        sample = _tolerant_task(Sample(Picks.join([probes, self._spread(_TIMED)]), len(probes)))
        with ExitStack() as stack:
            if workers := self._supervised(work, config, stack):
                record_bytes, _ = workers.submit(sample, in_process=config.is_threads)()
            else:
                record_bytes, seconds = work(sample, Workspace())
                is_quick = seconds * self.length < _WORTH_WORKERS and (self.workers, self.executor) == (None, None)
                must_stay = self.reader.runs_user_code and self.workers != 0
                if must_stay and not is_quick:
                    warn(f"The pass for {self.verb} {_STAYS_HERE}", RuntimeWarning)
                config = self._config(0) if is_quick or must_stay else config
                workers = stack.enter_context(closing(Workers(work, config, "process")))
            yield _Run(self, workers, record_bytes)

    def _probe(self) -> str:
        """Runs the user's code on one worker. A built-in source is read here, so that it need not be sent."""
        reader, picks = self.reader, self._spread(_PROBES)
        if reader.runs_user_code and not reader.records.runs_user_code:
            context = TaskContext(Workspace(), range(len(picks)), may_draw=False)
            records = read_singly(Reader(reader.source), picks, range(len(picks)), context)
            ids, places = picks.ids[list(records)].tolist(), [reader.locate(picks, index) for index in records]
            reader = replace(reader, source=Supplied(ids, list(records.values()), places.__getitem__))
        work, config, task = PassWork(reader, self.order, self.verb), self._config(1), _tolerant_task(Probe(picks))
        with ExitStack() as stack:
            try:
                workers = self._supervised(work, config, stack) if reader.runs_user_code else None
            except NotPicklable:  # A stored pass still opens. If there is none, its build raises this again.
                workers = None
            return str(workers.submit(task, in_process=config.is_threads)() if workers else work(task, Workspace()))

    def _supervised(self, work: PassWork, config: WorkerConfig, stack: ExitStack) -> Workers | None:
        """None if the work needs no process, or if workers would see a user's code otherwise than the caller does."""
        if not work.reader.needs_process or self.workers == 0:
            return None
        workers = stack.enter_context(closing(Workers(work, config, "process")))
        if work.reader.runs_user_code and not workers.see_our_code():
            stack.close()
            return None
        return workers

    def _config(self, workers: int | None) -> WorkerConfig:
        return WorkerConfig(workers, self.executor, timeout=_TIMEOUT)

    def _spread(self, count: int) -> Picks:
        """Fixed records from all over the data, or the first ones where random access is expensive."""
        count, is_expensive = min(count, self.length), self.reader.records.random_access_cost is not None
        return self.picks(np.arange(count) * (1 if is_expensive else self.length // max(1, count)))

    def picks(self, positions: Ids) -> Picks:
        return self.order.resolve(Picks.at(positions, 0))


class _Run:
    """A pass whose workers have started, cut into `count` chunks of `size` records."""

    def __init__(self, over: Pass, workers: Workers, record_bytes: int) -> None:
        self._pass, self.workers, self._read_at_once = over, workers, max(1, _READ_BYTES // record_bytes)
        fewest = max(_FEWEST_RECORDS, 0 if over.reader.needs_process else _SMALLEST_CHUNK_BYTES // record_bytes)
        size = min(_CHUNK_BYTES // record_bytes, max(fewest, -(-over.length // _FEWEST_CHUNKS)))
        self.size = max(1, size, -(-over.length // _MOST_CHUNKS))
        self.count = -(-over.length // self.size)
        self._skips = SkipCount(f"the pass for {over.verb}")

    def task(self, number: int) -> Task:
        first = number * self.size
        picks = self._pass.picks(np.arange(first, min(first + self.size, self._pass.length)))
        return Task(Chunk(picks, first, self._read_at_once), len(picks), self._pass.reader.skip_limit)

    def start(self, number: int) -> Callable[[], list[NDArray[Any]]]:
        return partial(self.finish, self.workers.submit(self.task(number)))

    def finish(self, result: Callable[[], tuple[NDArray[Any], list[Skip]]]) -> list[NDArray[Any]]:
        try:
            data, skipped = result()
        except DataError as error:
            advice = filter(None, (operation.skip_advice for operation in self._pass.reader.chain.operations))
            error.add_note(next(advice, f"skip_errors() must come before {self._pass.verb} to guard its pass."))
            raise
        self._skips.add(skipped)
        return [data]


def _tolerant_task(payload: Probe | Sample) -> Task:
    """A task that may leave out every record which kills its worker."""
    return Task(payload, len(payload.picks), skip_limit=len(payload.picks))
