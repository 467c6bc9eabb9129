"""Adding TRL's tokenising to the user's records, under their `skip_errors` if the records end with one."""

from collections.abc import Callable, Iterable
from typing import Any

from feedline._indexed.concat import Concatenated
from feedline._indexed.mix import Mix
from feedline._ops.operation import Operation
from feedline._ops.reader import Reader
from feedline._ops.skipping import SkipErrors
from feedline._pipeline.pipeline import Pipeline, program_of
from feedline._streams.mapped import Chunked
from feedline._streams.program import StreamProgram
from feedline._streams.reading import FromPlan
from feedline._streams.stage import Stage
from feedline._text.finetuning import Record, TrainersMap


def tokenized(records: Pipeline, prepare: Callable[[Record], Record]) -> Pipeline:
    """An earlier `skip_errors` is not extended, since it would then hide errors in the user's later functions too."""
    program: Any = program_of(records)
    guard = _last_guard(program.stage if isinstance(program, StreamProgram) else program.reader)
    prepared = records.map(TrainersMap(prepare))
    return prepared if guard is None else prepared.map(guard)


def _last_guard(data: Reader | Stage) -> SkipErrors | None:
    """The `skip_errors` that is the last operation on every record. Of a mix's, the one with the highest limit."""
    last: list[Operation | None]
    if isinstance(data, Reader | Chunked) and data.chain.operations:
        last = [data.chain.operations[-1]]
    else:
        last = list(map(_last_guard, _inputs(data)))
    guards = [operation for operation in last if isinstance(operation, SkipErrors)]
    return max(guards, key=lambda guard: guard.limit, default=None) if len(guards) == len(last) else None


def _inputs(data: Reader | Stage) -> Iterable[Reader | Stage]:
    if isinstance(data, FromPlan):
        return [data.reader]
    if isinstance(data, Stage):
        return data.parents
    if isinstance(data.source, Concatenated):
        return [reader for reader, _ in data.source.parts]
    return [part.reader for part in data.source.parts.values()] if isinstance(data.source, Mix) else ()
