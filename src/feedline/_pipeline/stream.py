"""`Stream`: records whose number and order of arrival depend on the bytes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import compress
from typing import Any, Self

from feedline._arguments import whole_number
from feedline._describing import changed, described
from feedline._engine.batching import UNBATCHED, Batching, ByCount, Collate
from feedline._engine.program import Runtime
from feedline._ops.maps import Filter
from feedline._ops.operation import Operation
from feedline._ops.pairs import refuse_in_stream
from feedline._ops.skipping import SkipCount, SkipErrors
from feedline._pipeline.pipeline import Pipeline
from feedline._plan.steps import Last
from feedline._records.needs import Needs
from feedline._streams.buffered import OnePerPart, Shuffling, TokenBatched
from feedline._streams.by_length import LengthBatched
from feedline._streams.flattening import Flattening, Grouping
from feedline._streams.mapped import Chunked, Mapped
from feedline._streams.packing import SplitPacking, WholePacking
from feedline._streams.program import StreamProgram
from feedline._streams.stage import Cycled, Stage
from feedline._text.budget import Budget
from feedline._text.length_budget import LengthBudget
from feedline._text.roles import role_of
from feedline._text.rows import PackMode


class Stream(Pipeline):
    """Records that are tokenised, filtered and packed on the fly, with no first pass and no length.

    They flow in a fixed number of lanes, each of which supplies a fixed share of every step. Make one with
    `Dataset.stream` or `feedline.stream`. Iteration sees epoch 0, and after `batch` whole steps.
    """

    def __init__(self, stage: Stage, lanes: int, seed: int | None = None) -> None:
        self._stage, self._lanes, self._seed = stage, lanes, seed

    @described
    def shuffle(self, seed: int = 0, buffer: int = 10_000) -> Stream:
        """Shuffles within runs of about `buffer` records over all lanes. The seed also keys all random operations."""
        self._require_records("shuffle")
        seed = whole_number("seed", seed, least=None)
        return changed(self, _stage=Shuffling(self._stage, seed, whole_number("buffer", buffer)), _seed=seed)

    def stream(self, lanes: int | None = None) -> Stream:
        """Itself, so that code can take a dataset or a stream alike."""
        if lanes not in (None, self._lanes):
            raise ValueError(f"This stream has {self._lanes} lanes, not {lanes}.\nGive all sources the same number.")
        return self

    def __iter__(self) -> Iterator[Any]:
        if self._batching is None:
            for step in self.batch(self._lanes, "pad", collate=list):
                yield from compress(step["data"], step["valid"])
            return
        program, skips = self._program(), SkipCount("one pass")
        schedule = program.schedule()
        feed, position = program.open(schedule, Runtime()), schedule.at(0)
        while not schedule.is_end(position):
            result = feed.take(position)
            skips.add(result.skipped)
            yield result.value
            position = result.following or schedule.after(position)

    def _program(self) -> StreamProgram:
        return StreamProgram(self._batching or UNBATCHED, self._stage, self._lanes, self._seed)

    def _on_records(self, operation: Operation) -> Self:
        return changed(self, _stage=self._stage_with(operation))

    def _stage_with(self, operation: Operation) -> Chunked:
        refuse_in_stream([operation])
        return (self._stage if isinstance(self._stage, Chunked) else Mapped(self._stage)).then(operation)

    def _filtered(self, fn: Callable[[Any], object], version: str) -> Self:
        return self._on_records(Filter(fn))

    def _flattened(self, operation: Operation, version: str) -> Self:
        return changed(self, _stage=Flattening(self._stage_with(operation).then(Grouping())))

    def _guarded(self, guard: SkipErrors) -> Self:
        def guarded(stage: Stage) -> Stage:
            stage = stage.with_parents(guarded)
            return stage.then(guard) if isinstance(stage, Chunked) else stage

        return changed(self, _stage=guarded(self._stage))

    def _repeated(self, times: int | None) -> Self:
        return changed(self, _stage=self._stage.cycling() if times is None else Cycled(self._stage, times))

    def _by_tokens(self, key: str, budget: Budget, last: Last, per_step: int | None, collate: Collate) -> Self:
        batching = Batching.of(OnePerPart(last, per_step), collate)
        return changed(self, _stage=TokenBatched(self._stage, key, budget), _batching=batching)

    def _by_length(
        self, key: str, budget: LengthBudget, last: Last, per_step: int | None, collate: Collate | None, version: str
    ) -> Self:
        batching = Batching.of(OnePerPart(last, per_step), collate)
        return changed(self, _stage=LengthBatched(self._stage, key, budget), _batching=batching)

    def _by_group(self, key: str, count: ByCount, collate: Collate | None, version: str) -> Self:
        raise ValueError(
            "group_by= needs a dataset: a stream's ranks read on their own, so they cannot agree on a step's value.\n"
            "Leave out stream(). For data that is slow to read at random, use shuffle(window=...)."
        )

    def _packed(self, key: str, length: int, mode: PackMode, pad_id: int, keep: tuple[str, ...]) -> Self:
        parent = self._stage.narrowed(Needs(frozenset({key, *keep}), role_of))
        if mode == "whole":
            return changed(self, _stage=WholePacking(parent, key, length, pad_id, keep))
        return changed(self, _stage=SplitPacking(parent, key, length, pad_id))
