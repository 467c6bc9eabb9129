"""`Stream`: records whose number and order of arrival depend on the bytes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Self

from feedline._arguments import whole_number
from feedline._describing import described
from feedline._engine.batching import Batching, Collate
from feedline._engine.feed import Feed
from feedline._indexed.packing import PackMode
from feedline._ops.maps import Verdict
from feedline._ops.operation import Operation
from feedline._ops.skipping import SkipCount, SkipErrors
from feedline._pipeline.pipeline import Pipeline
from feedline._plan.keys import derive
from feedline._plan.order import AsStored, Order, Seeded
from feedline._plan.schedule import Schedule
from feedline._plan.steps import FixedSteps, Last, Steps
from feedline._streams.buffered import Buffered, TokenBatched
from feedline._streams.crew import Crew, Stages, Working
from feedline._streams.lane_feed import LaneFeed
from feedline._streams.mapped import Chunked, Mapped
from feedline._streams.one_pass import OnePass
from feedline._streams.packing import SplitPacking, WholePacking
from feedline._streams.stage import Cycled, Stage
from feedline._text.budget import Budget, PerStep


class Stream(Pipeline):
    """Records that are tokenised, filtered and packed on the fly, with no first pass and no length.

    They flow in a fixed number of lanes, each of which supplies a fixed share of every step. Make one with
    `Dataset.stream` or `feedline.stream`. Iteration sees epoch 0, and after `batch` whole steps.
    """

    _has_lanes = True

    def __init__(self, stage: Stage, lanes: int, seed: int | None = None) -> None:
        self._stage, self._lanes, self._seed = stage, lanes, seed

    @described
    def shuffle(self, seed: int = 0, buffer: int = 10_000) -> Stream:
        """Shuffles within runs of about `buffer` records over all lanes. The seed also keys all random operations."""
        self._require_records("shuffle")
        seed = whole_number("seed", seed, least=None)
        return self._with(_stage=Buffered(self._stage, seed, whole_number("buffer", buffer)), _seed=seed)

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
        schedule, skips = self._schedule(), SkipCount("one pass")
        lanes = LaneFeed(self, self._stage, schedule, Crew(self._stages(self._stage)), dict)
        feed, position = self._ended(lanes, lanes, None), schedule.at(0)
        while not schedule.is_end(position):
            made = feed.take(position)
            skips.add(made.skipped)
            yield made.batch
            position = (made.place and made.place.following) or schedule.after(position)

    @property
    def _is_endless(self) -> bool:
        return self._stage.is_endless

    @property
    def _needs_shuffle(self) -> bool:
        return False  # As for any iterable data under a framework.

    @property
    def _is_by_tokens(self) -> bool:
        return self._batching is not None and isinstance(self._batching.grouping, _OnePerPart)

    def _identity(self) -> dict[str, Any]:
        return {
            "seed": self._seed,
            "records": None,
            "fingerprint": "",
            "order": f"{self._stage}, in {self._lanes} lanes",
        }

    def _schedule(self, shard: int = 0, shards: int = 1, accumulate: int = 1, limit: int | None = None) -> Schedule:
        """Its positions are those of the lanes in rotation, which have no end that a plan could know."""
        assert self._batching is not None
        order = AsStored(None, self._lanes)
        steps = self._batching.grouping.steps(order, shards * accumulate)
        return Schedule(order if self._seed is None else Seeded(order, self._seed), steps, shard, accumulate, 1, limit)

    def _stages(self, root: Stage) -> Stages:
        return Stages(tuple(dict.fromkeys(s for s in root.walk() if isinstance(s, Working))), self._seed or 0)

    def _ended(self, feed: Feed, lanes: LaneFeed, on_any_rank: Callable[[bool], bool] | None) -> Feed:
        """`feed`, which takes from `lanes`, with an end if they make one pass."""
        assert self._batching is not None
        if lanes.root.is_endless:
            return feed
        return OnePass(
            feed, lanes.schedule, self._lanes, self._batching.grouping.last == "drop", lanes.others, on_any_rank
        )

    def _sealed(self) -> Stage:
        """Its stages, each keeping this stream's seed for its draws inside a mix."""

        def sealed(stage: Stage) -> Stage:
            stage = stage.with_parents(sealed)
            return (
                replace(stage, own_seed=derive(stage.own_seed, self._seed or 0))
                if isinstance(stage, Chunked)
                else stage
            )

        return sealed(self._stage)

    def _on_records(self, operation: Operation) -> Self:
        stage = self._stage if isinstance(self._stage, Chunked) else Mapped(self._stage)
        return self._with(_stage=stage.then(operation))

    def _filtered(self, verdict: Verdict) -> Self:
        return self._on_records(verdict)

    def _guarded(self, guard: SkipErrors) -> Self:
        def guarded(stage: Stage) -> Stage:
            stage = stage.with_parents(guarded)
            return stage.then(guard) if isinstance(stage, Chunked) else stage

        return self._with(_stage=guarded(self._stage))

    def _repeated(self, times: int | None) -> Self:
        return self._with(_stage=self._stage.cycling() if times is None else Cycled(self._stage, times))

    def _by_tokens(self, key: str, budget: Budget, last: Last, per_step: int | None, collate: Collate) -> Self:
        batching = Batching.of(_OnePerPart(last, per_step), collate)
        return self._with(_stage=TokenBatched(self._stage, key, budget), _batching=batching)

    def _packed(self, key: str, length: int, mode: PackMode, pad_id: int) -> Self:
        return self._with(_stage=(WholePacking if mode == "whole" else SplitPacking)(self._stage, key, length, pad_id))


@dataclass(frozen=True)
class _OnePerPart(PerStep):
    """For lanes that yield whole micro-batches."""

    last: Last
    per_step: int | None

    def steps(self, order: Order, parts: int) -> Steps:
        return FixedSteps(None, parts, "keep", parts)

    @property
    def signature(self) -> str:
        return "batch_by_tokens(...)"
