"""The inside of a `Loader`: a program, a shard, a position and the workers. Adapters reach it through `bind`."""

import copy
import os
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any, NamedTuple, Self

from feedline._engine.batching import ByCount
from feedline._engine.feed import Feed
from feedline._engine.program import Program, Runtime
from feedline._engine.workers import WorkerConfig
from feedline._errors import DataError
from feedline._loader import distributed_checkpoint, state
from feedline._loader.epochs import EpochTracker
from feedline._loader.route import Route
from feedline._loader.shard import Shard, find_shard
from feedline._loader.stats import Tally
from feedline._log import warn
from feedline._ops.context import Result
from feedline._plan.schedule import Position, Schedule
from feedline._plan.steps import FixedSteps
from feedline._ranks import Collective, world


class Accumulation(NamedTuple):
    """A framework's gradient accumulation."""

    micro_batches: int
    setting: str
    """The framework's name for it, for messages."""
    divides_loss: bool = True
    """Whether the framework divides each micro-batch's loss by that number, which `loss_weight` must then undo."""


@dataclass
class _Running:
    schedule: Schedule
    feed: Feed
    owner: object
    """The token of the loop that last took from it."""
    process: int
    stop: Callable[[], object]


class Runner:
    """The `chosen_` attributes are what the user or an adapter has set. None leaves a value to be looked up."""

    def __init__(
        self, program: Program, shard: Shard | None, accumulate: int | None, steps: int | None, config: WorkerConfig
    ) -> None:
        self.program, self.steps, self.config = program, steps, config
        self.chosen_shard, self.chosen_accumulate = shard, accumulate
        self.chosen_ranks: Collective | None = None
        self.frameworks_device: Any = None
        self.loss_divisor = 1
        self.refusal_to_skip: str | None = None
        """The error for `skip`, while a trainer runs a copy of this loader."""
        self.tally, self.epochs = Tally(), EpochTracker(Route())
        self._running: _Running | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_running": None, "chosen_ranks": None}  # A process group does not pickle.

    def fresh(self) -> Self:
        """A runner of the same data and options at its start. The two share their statistics and their route."""
        twin = copy.copy(self)
        twin.chosen_ranks, twin.epochs, twin.refusal_to_skip = self.chosen_ranks, EpochTracker(self.epochs.route), None
        return twin

    def bind(
        self,
        *,
        shard: Shard | None = None,
        ranks: Collective | None = None,
        device: Any = None,
        accumulation: Accumulation | None = None,
        fill_last: bool = False,
    ) -> None:
        """Takes a framework's settings. A shard, group or device that the user has chosen stays.

        Args:
            ranks: The data-parallel group, with one rank for each shard.
            accumulation: Raises `ValueError` if it would split a step otherwise than the user has said.
            fill_last: Whether to fill an epoch's short last step with marked copies where it would borrow records from
                the step before. That keeps steps the same on any ranks, under a framework that ignores the copies.
        """
        self.close()
        self.chosen_shard, self.chosen_ranks = self.chosen_shard or shard, self.chosen_ranks or ranks
        self.frameworks_device = device or self.frameworks_device
        batching = self.program.batching
        if accumulation is not None:
            count, setting, divides_loss = accumulation
            if (ours := batching.grouping.accumulate(self.shard.count, self.chosen_accumulate, default=count)) != count:
                raise ValueError(
                    f"The loader makes {ours} micro-batches a step on each rank, and {setting} is {count}.\n"
                    f"Set {setting} to {ours}, or leave accumulate= and per_step= out."
                )
            self.chosen_accumulate, self.loss_divisor = count, count if divides_loss else self.loss_divisor
        if fill_last and (last := self.schedule().steps.filling()) and batching.grouping.last == "keep":
            grouping = replace(batching.grouping, last=last)  # type: ignore[type-var]
            self.program = replace(self.program, batching=replace(batching, grouping=grouping))

    @property
    def shard(self) -> Shard:
        return self.chosen_shard or find_shard()

    @property
    def ranks(self) -> Collective | None:
        """A group with one rank for each of several shards, if one is known."""
        group = self.chosen_ranks or world()
        return group if group and group.size > 1 and self.shard == Shard(group.rank, group.size) else None

    @property
    def is_running(self) -> bool:
        """Whether a feed is open. Leaving a loop early closes it."""
        return self._running is not None

    def schedule(self, shard: Shard | None = None) -> Schedule:
        shard = shard or self.shard
        accumulate = self.program.batching.grouping.accumulate(shard.count, self.chosen_accumulate)
        return self.program.schedule(shard.index, shard.count, accumulate, self.steps)

    def outline(self) -> Schedule:
        """A schedule for lengths. It looks the shard up only if they depend on it, since ranks may not be up yet."""
        return self.schedule(None if self.program.batching.grouping.grows_with_shards else Shard(0, 1))

    @property
    def chosen_step_size(self) -> int | None:
        """The records of a full step over all ranks, if `batch` has set them."""
        return self.schedule().steps.usual_size if isinstance(self.program.batching.grouping, ByCount) else None

    @property
    def chosen_micro_batch_size(self) -> int | None:
        """The records of the largest micro-batch, if `batch` has set them."""
        return None if (size := self.chosen_step_size) is None else -(-size // self.schedule().steps.parts)

    def checked_schedule(self) -> Schedule:
        schedule = self.schedule()
        if problem := schedule.steps.obstacle():
            raise DataError(problem[0].upper() + problem[1:])
        _warn_if_lanes_move(schedule)
        if schedule.steps_per_epoch == 0:
            problem = (
                f"{schedule.order.length} records make no step.\n"
                'Use a smaller batch, last="keep", or repeat() before batch().'
            )
            if self.steps is not None:
                raise DataError(f"steps={self.steps} needs data to repeat, and {problem}")
            if schedule.order.length:
                warn(f"Every epoch is empty: {problem}")
        return self._running.schedule if self._running and self._running.schedule == schedule else schedule

    def state(self, gather: bool = False) -> dict[str, Any]:
        progress, epoch = self.epochs.progress, self.epochs.epoch
        if progress is None:
            progress = state.Progress(self.schedule().at(epoch) if epoch else Position(0, 0, 0, 0))
        if ranks := self.ranks if gather else None:
            everyones = self.program.gather_cursors(progress.lanes or {}, ranks)
            progress = progress._replace(lanes=self.epochs.progress and everyones)
        saved = state.save(progress, self.program, self.steps)
        if progress.lanes and distributed_checkpoint.is_saving():
            return state.with_cursors_as_text(saved, "all" if ranks else str(self.shard.index))
        return distributed_checkpoint.Template(saved) if distributed_checkpoint.is_loading() else saved

    def load(self, saved: Mapping[str, Any]) -> None:
        progress = state.load(saved, self.program, self.steps)
        if self.chosen_shard is not None:  # Otherwise the ranks may not be up yet, and the first batch checks.
            state.resume_position(progress, self.schedule())
        self.program = self.program.restored(
            state.saved_mix(saved, self.program), progress.position, progress.lanes or {}
        )
        self.close()  # The workers may hold an older mix, and lanes that have read ahead.
        self.epochs.load(progress)

    def take(self, schedule: Schedule, position: Position, owner: object) -> Result:
        running = self._running
        if running is not None and running.schedule is schedule and running.process == os.getpid():
            running.owner = owner
            return running.feed.take(position)
        self.close()
        start, epochs = perf_counter(), self.epochs  # The feed must not keep the runner alive.
        ranks = ranks if (ranks := self.ranks) and ranks.sums_cheaply else None
        feed = self.open(schedule, Runtime(self.config, self.tally, ranks, epochs.cursors, epochs.unread))
        stop = weakref.finalize(self, _close_in, os.getpid(), feed)
        self._running = _Running(schedule, feed, owner, os.getpid(), stop)
        result = feed.take(position)
        self.tally.startup += perf_counter() - start
        return result

    def open(self, schedule: Schedule, runtime: Runtime) -> Feed:
        """Subclasses change what is delivered."""
        return self.program.open(schedule, runtime)

    def abandon(self, owner: object) -> None:
        """Stops the workers, unless another loop has taken them over."""
        if self._running is not None and self._running.owner is owner:
            self.close()

    def close(self) -> None:
        running, self._running = self._running, None
        if running is not None:
            running.stop()


def _warn_if_lanes_move(schedule: Schedule) -> None:
    fixed = (steps for steps in schedule.steps.phases if isinstance(steps, FixedSteps))
    steps = next((each for each in fixed if each.size % each.lanes and each.lanes % each.size), None)
    if steps is not None and schedule.shards > 1:
        warn(
            f"A step of {steps.size} records is no multiple of the {steps.lanes} lanes, so each rank reads more of "
            "them than its share. The order is unharmed. To fetch less, choose lanes= to divide the step."
        )


def _close_in(process: int, feed: Feed) -> None:
    if os.getpid() == process:  # A forked child must leave its parent's workers alone.
        feed.close()
