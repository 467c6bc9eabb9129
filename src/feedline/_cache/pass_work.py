"""What the workers of a stored pass run: probes for its key, a sample for its chunks' size, and the chunks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline._cache.digest import digest_of
from feedline._cache.identity import imported_identity
from feedline._ops.chain import Chain
from feedline._ops.context import Skip, TaskContext
from feedline._ops.reader import Reader
from feedline._ops.skipping import SkipErrors, is_records_fault
from feedline._plan.keys import Ids
from feedline._plan.order import Order, Picks
from feedline._records.values import size_of
from feedline._workers.task import Task, Work
from feedline._workers.workspace import Workspace

_TIMED_TOGETHER = 8


@dataclass(frozen=True)
class Read:
    """Some records of a chunk, less those that `skip_errors` skipped."""

    records: Sequence[Any]
    positions: Ids
    span: range
    """The positions that were read, the skipped ones too."""
    locate: Callable[[int], str]


Encode = Callable[[Iterator[Read]], NDArray[Any]]
"""Makes a chunk's bytes from its records."""


@dataclass(frozen=True)
class PassWork(Work):
    """Each task's payload is a `Probe`, a `Sample` or a `Chunk`. `verb` is for messages."""

    reader: Reader
    order: Order
    verb: str
    encode: Encode | None = None

    def user_code(self) -> str:
        return imported_identity(
            type(self.reader.source), [op.identity for op in self.reader.chain.operations if op.runs_user_code]
        )

    def __call__(self, task: Task, workspace: Workspace) -> Any:
        if task.payload is None:
            return self.user_code()
        result = task.payload.run(self, TaskContext.of(task, workspace, may_draw=False))
        refuse_randomness(self.reader, self.verb)
        return result

    def locate(self, task: Task, index: int) -> str:
        return self.reader.locate(task.payload.picks, index) if task.payload else "the pipeline"


class Probe(NamedTuple):
    """A digest of a few records after the last of the user's functions. Built-in operations describe themselves."""

    picks: Picks

    def run(self, work: PassWork, context: TaskContext) -> str:
        operations = work.reader.chain.operations
        stop = max((n + 1 for n, operation in enumerate(operations) if operation.runs_user_code), default=0)
        reader = replace(work.reader, chain=Chain(operations[:stop]))
        records = read_singly(reader, self.picks, indexes := range(len(self.picks)), context)
        return digest_of([records.get(index) for index in indexes])


class Sample(NamedTuple):
    """A record's rough bytes before or after the operations, on which all ranks agree, and its rough seconds."""

    picks: Picks
    """The probes, and then the records to time."""
    probes: int

    def run(self, work: PassWork, context: TaskContext) -> tuple[int, float]:
        probe, timed = Probe(self.picks[: self.probes]), range(self.probes, len(self.picks))
        if work.reader.runs_user_code and probe.run(work, context) != probe.run(work, context):
            refuse_randomness(work.reader, work.verb)
            raise _random_error(work.verb, "a function that gives another result each time")
        stored = read_singly(Reader(work.reader.source), self.picks, range(self.probes), context)
        read_singly(work.reader, self.picks, timed[:1], context)  # Whatever loads at first use must not count.
        start = perf_counter()
        finished = read_singly(work.reader, self.picks, timed, context)
        seconds = (perf_counter() - start) / max(1, len(timed))
        if finished and not work.reader.needs_process:  # For one record, most of that is the cost of a call.
            indexes, start = list(finished) * _TIMED_TOGETHER, perf_counter()
            work.reader.run(self.picks[np.array(indexes)], context.at(indexes), None)
            seconds = (perf_counter() - start) / len(indexes)
        return max(64, _mean_size(stored, range(self.probes)), _mean_size(finished, timed)), seconds


class Chunk(NamedTuple):
    """The encoded records at the positions from `first` on, and those that were skipped."""

    picks: Picks
    first: int
    read_at_once: int

    def run(self, work: PassWork, context: TaskContext) -> tuple[NDArray[Any], list[Skip]]:
        assert work.encode is not None
        return work.encode(self._reads(work, context)), context.skipped

    def _reads(self, work: PassWork, context: TaskContext) -> Iterator[Read]:
        for start in range(0, len(context.indexes), self.read_at_once):
            indexes = np.array(context.indexes[start : start + self.read_at_once])
            span = range(self.first + indexes[0], self.first + indexes[-1] + 1)
            records = work.reader.read(self.picks[indexes], context.at(indexes.tolist()), work.order)
            context.workspace.beat()
            if context.skipped:
                good = np.flatnonzero(~np.isin(indexes, [skip.record for skip in context.skipped]))
                records, indexes = [records[n] for n in good.tolist()], indexes[good]
            yield Read(records, self.first + indexes, span, partial(work.reader.locate, self.picks[indexes]))


def read_singly(reader: Reader, picks: Picks, indexes: range, context: TaskContext) -> dict[int, Any]:
    """The records at these indexes, less any that fails or kills its worker: the pass itself reports those."""
    unguarded = tuple(operation for operation in reader.chain.operations if not isinstance(operation, SkipErrors))
    reader, crashed, records = replace(reader, chain=Chain(unguarded)), dict(context.crashed), {}
    for index in indexes:
        if index in context.indexes and index not in crashed:
            try:
                records[index] = reader.run(picks[index : index + 1], context.at([index]), None).records[0]
            except Exception as error:
                if not is_records_fault(error):
                    raise
    return records


def _mean_size(records: dict[int, Any], indexes: range) -> int:
    return sum(size_of(records.get(index)) for index in indexes) // max(1, len(indexes))


def refuse_randomness(reader: Reader, verb: str) -> None:
    for operation in reader.chain.operations:
        if operation.is_random:
            raise _random_error(verb, f"{operation.name}, which draws random numbers")


def _random_error(verb: str, what: str) -> ValueError:
    return ValueError(
        f"{verb} cannot come after {what}: one draw would stand for every epoch.\nMove the random part after {verb}."
    )
