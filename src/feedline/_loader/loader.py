"""`Loader`: one rank's batches, in order."""

from __future__ import annotations

import copy
import os
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from time import perf_counter
from typing import Any, Self

from feedline._arguments import whole_number
from feedline._describing import call
from feedline._engine.batching import ByCount
from feedline._engine.feed import Feed
from feedline._errors import DataError
from feedline._indexed.mix import Mix
from feedline._loader import mix_state, state
from feedline._loader.cursor import Cursor
from feedline._loader.epoch import Epoch
from feedline._loader.explanation import Explanation, explain
from feedline._loader.shard import Shard, find_shard
from feedline._loader.staffing import Staffing
from feedline._loader.stats import Stats, Tally
from feedline._log import caution
from feedline._ops.context import Made
from feedline._pipeline.dataset import Dataset
from feedline._pipeline.pipeline import Pipeline
from feedline._pipeline.stream import Stream
from feedline._plan.schedule import Position, Schedule
from feedline._plan.steps import FixedSteps
from feedline._ranks import Collective, world
from feedline._streams.lane_feed import LaneFeed
from feedline._workers.buffers import BufferPool
from feedline._workers.choice import ExecutorChoice
from feedline._workers.supervisor import DEFAULT_TIMEOUT
from feedline._workers.workspace import Workspace


class Loader:
    """Yields this shard's micro-batches of a batched dataset, as NumPy arrays.

    Args:
        data: A dataset or a stream after `batch`.
        shard: By default looked up at first use, from torch.distributed or the launcher's environment.
        accumulate: Micro-batches that make this shard's part of a step. By default 1, or what `per_step` implies.
        steps: Steps in an epoch. Each epoch then goes on where the last one stopped, through the repeated data.
        workers: By default this rank's share of the cores. With 0, the work runs in the caller.
        executor: "thread", "process" or a `concurrent.futures.Executor`. By default processes if the pipeline runs any
            of your code, else threads.
        prefetch: The most micro-batches to make ahead. By default twice the workers, and one more.
        max_bytes: The most that those may hold. By default an eighth of this rank's share of the memory.
        timeout: Seconds after which a worker that gets nowhere is replaced, or None for never.
    """

    def __init__(
        self,
        data: Dataset | Stream,
        *,
        shard: Shard | tuple[int, int] | None = None,
        accumulate: int | None = None,
        steps: int | None = None,
        workers: int | None = None,
        executor: ExecutorChoice | None = None,
        prefetch: int | None = None,
        max_bytes: int | None = None,
        timeout: float | None = DEFAULT_TIMEOUT,
    ) -> None:
        if not isinstance(data, Pipeline):
            raise TypeError(
                f"Loader takes a feedline dataset or stream, not a {type(data).__name__}.\n"
                "Wrap it: feedline.sequence(data).batch(size)."
            )
        if data._batching is None:
            raise TypeError("Loader takes batched data.\nAdd .batch(size), with size counted over all ranks.")
        if not (shard is None or isinstance(shard, Shard | tuple)):
            raise TypeError(f"shard must be a feedline.Shard(index, count), not {shard!r}.")
        self._data = data
        self._shard = Shard(*shard) if isinstance(shard, tuple) else shard
        self._accumulate = accumulate if accumulate is None else whole_number("accumulate", accumulate)
        self._steps = None if steps is None else whole_number("steps", steps)
        self._staffing = Staffing(workers, executor, prefetch, max_bytes, timeout)
        self._tally = Tally()
        self._cursor = Cursor()
        self._running: _Running | None = None
        self._lanes: LaneFeed | None = None

    @property
    def shard(self) -> Shard:
        return self._shard or find_shard()

    @property
    def epoch(self) -> int:
        """The epoch that the next loop gives. It advances once `len(loader)` micro-batches were delivered."""
        return self._cursor.epoch

    @property
    def accumulate(self) -> int:
        """Micro-batches in this shard's part of a step."""
        return self._schedule(self._shard_if_needed()).accumulate

    def __len__(self) -> int:
        """Micro-batches in an epoch: exact, and equal on every rank and in every epoch."""
        schedule = self._schedule(self._shard_if_needed())
        if schedule.steps_per_epoch is None:
            raise TypeError(
                "A loader of a stream, or of endless data, has no length.\nPass steps= to give its epochs one."
            )
        return schedule.steps_per_epoch * schedule.accumulate

    def __repr__(self) -> str:
        chosen = {"shard": self._shard, "accumulate": self._accumulate, "steps": self._steps}
        return call("Loader", [self._data], {name: value for name, value in chosen.items() if value is not None})

    def __bool__(self) -> bool:
        return bool(self._data)

    def __iter__(self) -> Iterator[Any]:
        """One epoch, from its start or from a loaded position. Nothing happens before the first `next`."""
        return Epoch(self)

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next loop's epoch. A loaded position is kept if it lies in that epoch, else discarded."""
        self._cursor.set_epoch(whole_number("epoch", epoch, least=0))

    def state_dict(self) -> dict[str, Any]:
        """The position after the last delivered batch, as plain JSON. Any rank's resumes the job on any ranks."""
        progress = self._cursor.progress
        if progress is None:
            progress = state.Progress(self._schedule(self.shard).at(self.epoch) if self.epoch else Position(0, 0, 0, 0))
        return state.save(progress, self._identity()) | self._mixture()

    def gather_state(self) -> dict[str, Any]:
        """The state to put in a checkpoint. Call it on every rank: for a stream it collects all ranks' cursors."""
        progress, group = self._cursor.progress, self._group
        if not isinstance(self._data, Stream) or group is None:
            return self.state_dict()
        everyones = group.gather((progress and progress.lanes) or {})
        if progress is None:
            return self.state_dict()
        furthest = dict(sorted((item for theirs in everyones for item in theirs.items()), key=lambda item: item[1][0]))
        return state.save(progress._replace(lanes=furthest), self._identity()) | self._mixture()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Makes the next loop go on from a saved position, or raises `StateError` naming what does not fit."""
        progress = state.load(state_dict, self._identity())
        if self._shard is not None:  # Otherwise the ranks may not be up yet, and the first batch checks.
            state.resume_position(progress, self._schedule(self._shard))
        if isinstance(self._data, Stream):
            mix_state.require_same_or_free(self._data, state_dict.get("mix"))
            self.close()  # Its lanes have read ahead.
        elif isinstance(self._data.source, Mix):
            self._data = mix_state.resumed(self._data, state_dict.get("mix"), progress.position)
            self.close()  # The workers hold the mix as it was.
        self._cursor.load(progress)

    def explain(self, step: int, epoch: int | None = None) -> Explanation:
        """Which records, from which files, make a step of this epoch or of `epoch`. Reads no record."""
        if isinstance(self._data, Stream):
            raise TypeError("A stream's steps depend on the bytes, so only reading tells them.\nLoop over the loader.")
        epoch = self.epoch if epoch is None else whole_number("epoch", epoch, least=0)
        schedule, step = self._checked_schedule(), whole_number("step", step, least=0)
        known = self._cursor.progress and self._cursor.progress.position
        # After a change of split, steps that grow with the shards no longer lie where an unbroken run's would.
        if known and known.epoch == epoch and known.step <= step:
            position = schedule.ahead(schedule.settled(known), step - known.step)
        else:
            position = schedule.at(epoch, step)
        return explain(schedule, self._data._reader, position)

    def stats(self) -> Stats:
        """Waiting, throughput and the time in each operation so far. Print it for the bottleneck and what to try."""
        return self._tally.stats()

    def close(self) -> None:
        """Stops the workers. The position stays, and another loop starts new ones."""
        running, self._running, self._lanes = self._running, None, None
        if running is not None:
            running.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_running": None, "_lanes": None}

    @property
    def _steps_per_epoch(self) -> int | None:
        return self._schedule(self._shard_if_needed()).steps_per_epoch

    @property
    def _records_per_step(self) -> int | None:
        """On average, over all ranks. None where only reading would tell."""
        return self._schedule(self.shard).steps.usual_size

    @property
    def _chosen_step_size(self) -> int | None:
        """The records of a full step over all ranks, if `batch` has set them."""
        assert self._data._batching is not None
        return self._records_per_step if isinstance(self._data._batching.grouping, ByCount) else None

    def _copy(self) -> Self:
        """A loader of the same data and options at its start, which an adapter may change."""
        twin = copy.copy(self)
        twin._cursor = Cursor()
        return twin

    def _accumulate_as(self, count: int, setting: str) -> None:
        """Takes over a framework's accumulation, unless that would split a step otherwise than the user has said."""
        assert self._data._batching is not None
        ours = self._data._batching.grouping.accumulate(self.shard.count, self._accumulate, default=count)
        if ours != count:
            raise ValueError(
                f"The loader makes {ours} micro-batches a step on each rank, and {setting} is {count}.\n"
                f"Set {setting} to {ours}, or leave accumulate= and per_step= out."
            )
        self._accumulate = count

    def _identity(self) -> dict[str, Any]:
        return state.identity(self._data, self._steps)

    @property
    def _group(self) -> Collective | None:
        """A process group with one rank for each shard, if one is known."""
        group = world()
        return group if group and group.size > 1 and self.shard == Shard(group.rank, group.size) else None

    def _mixture(self) -> dict[str, Any]:
        if isinstance(self._data, Stream):
            return {"mix": mixes} if (mixes := mix_state.describe_stream(self._data)) else {}
        return {"mix": mix_state.describe(self._data.source)} if isinstance(self._data.source, Mix) else {}

    def _shard_if_needed(self) -> Shard:
        """Most lengths need no shard, and a framework may ask before it has started its ranks."""
        assert self._data._batching is not None
        return self.shard if self._data._batching.grouping.grows_with_shards else Shard(0, 1)

    def _schedule(self, shard: Shard) -> Schedule:
        assert self._data._batching is not None
        accumulate = self._data._batching.grouping.accumulate(shard.count, self._accumulate)
        return self._data._schedule(shard.index, shard.count, accumulate, self._steps)

    def _checked_schedule(self) -> Schedule:
        schedule = self._schedule(self.shard)
        if obstacle := schedule.steps.obstacle():
            raise DataError(obstacle[0].upper() + obstacle[1:])
        _warn_if_lanes_wander(schedule)
        if schedule.steps_per_epoch == 0:
            problem = f"{schedule.order.length} records make no step.\n" + (
                'Use a smaller batch, last="keep", or repeat() before batch().'
            )
            if self._steps is not None:
                raise DataError(f"steps={self._steps} needs data to repeat, and {problem}")
            if schedule.order.length:
                caution(f"Every epoch is empty: {problem}", stacklevel=4)
        return schedule

    def _take(self, schedule: Schedule, position: Position, user: object) -> Made:
        running = self._running
        if running is not None and running.schedule is schedule and running.process == os.getpid():
            running.user = user
            return running.feed.take(position)
        self.close()
        start = perf_counter()
        feed = self._open(schedule)
        if isinstance(self._data, Stream) and self._lanes is not None:
            group = self._group
            feed = self._data._ended(feed, self._lanes, None if group is None else lambda on: bool(group.sum(int(on))))
        running = self._running = _Running(self, schedule, feed, user)
        made = running.feed.take(position)
        self._tally.startup += perf_counter() - start
        return made

    def _abandon(self, user: object) -> None:
        """Stops the workers, unless another loop has taken them over."""
        if self._running is not None and self._running.user is user:
            self.close()

    def _open(self, schedule: Schedule) -> Feed:
        """Subclasses wrap this to change what is delivered."""
        if isinstance(self._data, Dataset):
            return self._staffing.feed(schedule, self._data._batch_maker(), BufferPool(), self._tally)
        root, cursor = self._data._stage if self._steps is None else self._data._stage.cycling(), self._cursor
        crew = self._staffing.crew(schedule, self._data._stages(root), self._tally)
        self._lanes = LaneFeed(
            self._data, root, schedule, crew, lambda: (cursor.progress and cursor.progress.lanes) or {}
        )
        return self._lanes

    def _others(self, schedule: Schedule) -> Callable[[Position], Iterable[Made]]:
        """What makes the other shards' micro-batches of a step, here."""
        if isinstance(self._data, Stream):
            assert self._lanes is not None
            return self._lanes.others
        maker = self._data._batch_maker()

        def others(position: Position) -> Iterator[Made]:
            tasks = enumerate(schedule.step_tasks(position) if schedule.steps.parts > schedule.accumulate else ())
            return (maker(task, Workspace()) for part, task in tasks if part // schedule.accumulate != schedule.shard)

        return others


class _Running:
    """A feed that stops when its loader is closed or collected, or the program ends."""

    def __init__(self, loader: Loader, schedule: Schedule, feed: Feed, user: object) -> None:
        self.schedule = schedule
        self.user = user
        self.feed = feed
        self.process = os.getpid()
        self.stop = weakref.finalize(loader, _close_in, self.process, feed)


def _warn_if_lanes_wander(schedule: Schedule) -> None:
    steps = schedule.steps
    if (
        isinstance(steps, FixedSteps)
        and steps.parts > schedule.accumulate
        and steps.size % steps.lanes
        and steps.lanes % steps.size
    ):
        caution(
            f"A step of {steps.size} records is no multiple of the {steps.lanes} lanes, so each rank reads more of "
            "them than its share. The order is unharmed. To fetch less, choose lanes= to divide the step.",
            stacklevel=5,
        )


def _close_in(process: int, feed: Feed) -> None:
    if os.getpid() == process:  # A forked child must leave its parent's workers alone.
        feed.close()
