"""`Loader`: one rank's batches, in order."""

from collections.abc import Iterator, Mapping
from typing import Any, Self, TypeVar

from feedline._arguments import whole_number
from feedline._describing import call, changed
from feedline._engine.batching import Ramped
from feedline._engine.workers import WorkerConfig
from feedline._loader.explanation import Explanation, explain
from feedline._loader.iterator import EpochIterator
from feedline._loader.runner import Runner
from feedline._loader.shard import Shard
from feedline._loader.skipping import skip
from feedline._loader.stats import Stats
from feedline._pipeline.dataset import Dataset
from feedline._pipeline.pipeline import Pipeline, is_batched, program_of
from feedline._pipeline.stream import Stream
from feedline._workers.choice import ExecutorChoice
from feedline._workers.supervisor import DEFAULT_TIMEOUT


class Loader:
    """Yields this shard's micro-batches of a batched dataset, as NumPy arrays.

    Args:
        data: A dataset or a stream after `batch`.
        shard: By default looked up at first use, from torch.distributed or the launcher's environment.
        accumulate: Micro-batches that make this shard's part of a step. By default 1, or what `per_step` implies.
        steps: Steps in an epoch. Each epoch then goes on where the last one stopped, through the repeated data.
        workers: By default this rank's share of the cores. With 0, the work runs in the caller.
        executor: "thread", "process" or a `concurrent.futures.Executor`. By default processes if the pipeline runs any
            of your code, a chat template or a video decoder, else threads.
        prefetch: The most micro-batches to make ahead. By default twice the workers, and one more. For a stream,
            also the chunks of records that each lane reads ahead.
        max_bytes: The most that all of those may hold. By default an eighth of this rank's share of the memory.
        timeout: Seconds after which a worker that gets nowhere is replaced, or None for never.
    """

    _runner_class = Runner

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
        if not is_batched(data):
            raise TypeError("Loader takes batched data.\nAdd .batch(size), with size counted over all ranks.")
        if not (shard is None or isinstance(shard, Shard | tuple)):
            raise TypeError(f"shard must be a feedline.Shard(index, count), not {shard!r}.")
        if steps is None and isinstance(program_of(data).batching.grouping, Ramped):
            raise ValueError(
                "batch() with a schedule needs steps=, since passes over the data would differ in length.\n"
                "Use Loader(data, steps=...). A trainer takes a feedline.torch.Loader in place of the data."
            )
        self._data = data
        self._runner = self._runner_class(
            program_of(data),
            Shard(*shard) if isinstance(shard, tuple) else shard,
            None if accumulate is None else whole_number("accumulate", accumulate),
            None if steps is None else whole_number("steps", steps),
            WorkerConfig(workers, executor, prefetch, max_bytes, timeout),
        )

    @property
    def shard(self) -> Shard:
        return self._runner.shard

    @property
    def epoch(self) -> int:
        """The epoch that the next loop gives. It advances once `len(loader)` micro-batches were delivered."""
        return self._runner.epochs.epoch

    @property
    def accumulate(self) -> int:
        """Micro-batches in this shard's part of a step."""
        return self._runner.outline().accumulate

    def __len__(self) -> int:
        """Micro-batches in an epoch: exact, and equal on every rank and in every epoch."""
        schedule = self._runner.outline()
        if schedule.steps_per_epoch is None:
            raise TypeError(
                "A loader of a stream, or of endless data, has no length.\nPass steps= to give its epochs one."
            )
        return schedule.steps_per_epoch * schedule.accumulate

    def __repr__(self) -> str:
        runner = self._runner
        chosen = {"shard": runner.chosen_shard, "accumulate": runner.chosen_accumulate, "steps": runner.steps}
        return call("Loader", [self._data], {name: value for name, value in chosen.items() if value is not None})

    def __bool__(self) -> bool:
        return bool(self._data)

    def __iter__(self) -> Iterator[Any]:
        """One epoch, from its start or from a loaded position. Nothing happens before the first `next`."""
        return EpochIterator(self._runner)

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next loop's epoch. A loaded position is kept if it lies in that epoch, else discarded."""
        self._runner.epochs.set_epoch(whole_number("epoch", epoch, least=0))

    def skip(self, steps: int) -> None:
        """Moves on as if so many whole steps had been delivered. Call it on every rank, before or inside a loop.

        For a dataset it takes constant time and reads nothing. A stream must read what it skips. Past the epoch's end,
        a running loop ends and the next one starts inside a later epoch.
        """
        skip(self._runner, steps)

    def state_dict(self) -> dict[str, Any]:
        """The position after the last delivered batch, as plain JSON. Any rank's resumes the job on any ranks."""
        return self._runner.state()

    def gather_state(self) -> dict[str, Any]:
        """The state to put in a checkpoint. Call it on every rank: for a stream it collects all ranks' cursors."""
        return self._runner.state(gather=True)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Makes the next loop go on from a saved position, or raises `StateError` naming what does not fit."""
        self._runner.load(state_dict)

    def explain(self, step: int, epoch: int | None = None) -> Explanation:
        """Which records, from which files, make a step of this epoch or of `epoch`. Reads no record."""
        epoch = self.epoch if epoch is None else whole_number("epoch", epoch, least=0)
        return explain(self._runner, epoch, whole_number("step", step, least=0))

    def stats(self) -> Stats:
        """Waiting, throughput and the time in each operation so far. Print it for the bottleneck and what to try."""
        return self._runner.tally.stats()

    def close(self) -> None:
        """Stops the workers. The position stays, and another loop starts new ones."""
        self._runner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


_L = TypeVar("_L", bound=Loader)


def runner_of(loader: Loader) -> Runner:
    """The adapters' door: they give a framework's settings to its `bind`, and read the plan from its `schedule`."""
    return loader._runner  # noqa: SLF001


def data_of(loader: Loader) -> Dataset | Stream:
    return loader._data  # noqa: SLF001


def fresh_copy(loader: _L) -> _L:
    """A loader of the same data and options at its start, which an adapter may bind without changing the user's."""
    return changed(loader, _runner=runner_of(loader).fresh())
