"""`IterableDataset`: feedline data for a stock `DataLoader`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from feedline._arguments import whole_number
from feedline._errors import StateError
from feedline._loader.iterator import EpochIterator
from feedline._loader.loader import Loader, fresh_copy, runner_of
from feedline._loader.shard import Shard, find_shard
from feedline._pipeline.dataset import Dataset
from feedline._pipeline.pipeline import is_batched, program_of
from feedline._pipeline.stream import Stream
from feedline._plan.keys import derive
from feedline._plan.schedule import Schedule
from feedline._ranks import world
from feedline.torch._callers import called_by_accelerate, callers_batch_size
from feedline.torch._ranks import shard_in
from feedline.torch._shared_epoch import SharedEpoch
from feedline.torch._tensors import map_tensors


class IterableDataset(torch.utils.data.IterableDataset[Any]):
    """This shard's items in the plan's order, from a `DataLoader` with any number of workers. Each is read once.

    Args:
        data: Batched data, for `DataLoader(batch_size=None)`. Or records for the `DataLoader` to batch, if their
            number divides among the ranks.
        shard: As for `Loader`.
        steps: As for `Loader`.
    """

    def __init__(self, data: Dataset, *, shard: Any = None, steps: int | None = None) -> None:
        if not (shard is None or isinstance(shard, Shard | tuple)):
            shard, _ = shard_in(shard)
        if isinstance(data, Stream):
            raise TypeError("A DataLoader's workers would each read all of a stream.\nUse feedline.torch.Loader.")
        self._state = _State(data, shard, steps)
        self._loops = 0

    @property
    def epoch(self) -> int:
        """The epoch that the next loop gives. It advances once the workers have made all of one."""
        return self._state.epoch.get(self._state.world.index)

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next loop's epoch, in persistent workers too."""
        if called_by_accelerate() and self._state.shard.count > 1:
            raise ValueError(
                "This data is sharded already, and Accelerate is about to shard it again, which would lose batches.\n"
                "Use feedline.accelerate.prepare in place of accelerator.prepare, or feedline.hf.Trainer."
            )
        self._state.epoch.restart(self._state.world.index, whole_number("epoch", epoch, least=0))

    def __len__(self) -> int:
        return len(self._state.new_loader())

    def __iter__(self) -> Iterator[Any]:
        worker = torch.utils.data.get_worker_info()
        self._loops += 1
        if worker is None:
            return _Share(self._state, 0, 1, self._loops)
        # New workers share a new base seed, and persistent workers all count the same loops.
        return _Share(self._state, worker.id, worker.num_workers, derive(worker.seed - worker.id, self._loops))


class _State:
    """What the dataset and its iterators share."""

    def __init__(self, data: Dataset, shard: Any, steps: int | None) -> None:
        self.of_records = isinstance(data, Dataset) and not is_batched(data)
        self._records = len(data) if self.of_records and steps is None and not program_of(data).is_endless else None
        data = data.batch(per_shard=1, collate=list) if self.of_records else data
        self._loader = Loader(data, shard=shard, steps=steps, workers=0)
        self.epoch = SharedEpoch()
        self._parents_world: Shard | None = None
        """The parent's rank and world size, for a spawned worker, which has no process group to ask."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | ({"_parents_world": find_shard()} if world() else {})

    @property
    def world(self) -> Shard:
        """This process's rank and the number of ranks."""
        return find_shard() if world() else self._parents_world or find_shard()

    @property
    def shard(self) -> Shard:
        return runner_of(self._loader).chosen_shard or self.world

    def new_loader(self) -> Loader:
        if self._records and self._records % self.shard.count:
            raise ValueError(
                f"{self._records} records do not divide among {self.shard.count} ranks, so one would run out early.\n"
                "Add .batch(size) to the data, and pass batch_size=None to the DataLoader."
            )
        runner_of(loader := fresh_copy(self._loader)).bind(shard=self.shard)
        return loader

    def keep_mix_of(self, loader: Loader) -> None:
        """Makes this process's later loops go on with the mix as that loader has restored it."""
        runner_of(self._loader).program = runner_of(loader).program


class _Share(Iterator[Any]):
    """One worker's turns in one loop. A `DataLoader` asks its workers in rotation, which restores the order."""

    def __init__(self, dataset: _State, worker: int, workers: int, loop: int) -> None:
        self._dataset, self._worker, self._workers, self._loop = dataset, worker, workers, loop
        self._rank = dataset.world.index
        self._loader = dataset.new_loader()
        self._items = EpochIterator(runner_of(self._loader))
        self._epoch: int | None = None
        """Read at the first item, since until then a persistent worker may still be finishing the last loop."""
        self._turn = 0
        """Items in one turn; 0 before the first."""
        self._given = 0

    def __next__(self) -> Any:
        if not self._turn:
            self._begin(callers_batch_size())
        item = next(self._items)
        self._given += 1
        if self._given % self._turn == 0:
            self._items.skip((self._workers - 1) * self._turn)
        self._report()  # Not at StopIteration, which a caller who stops at `len` never asks for.
        return item[0] if self._dataset.of_records else map_tensors(item)

    def state_dict(self) -> dict[str, Any]:
        """For torchdata's `StatefulDataLoader`."""
        return {
            "epoch": self._dataset.epoch.get(self._rank) if self._epoch is None else self._epoch,
            "turn": self._turn,
            "given": self._given,
            "shards": self._outline.shards,
            "loader": self._loader.state_dict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if self._workers > 1 and state["shards"] != self._outline.shards:
            raise StateError(
                f"This state was saved on {state['shards']} ranks, and the workers' turns depend on that number.\n"
                "Resume on as many. With batch(size), a state resumes on any."
            )
        self._loader.load_state_dict(state["loader"])
        if (steps := state["loader"]["data"]["steps"]) != self._outline.limit:
            raise StateError(
                f"This state was saved with steps={steps}, and a DataLoader's turns start again with each epoch.\n"
                f"Keep steps={steps} and loop over more epochs to train for longer, since each goes on from the last."
            )
        self._refuse_changed_mix_in_workers(state["loader"])
        self._dataset.keep_mix_of(self._loader)
        self._epoch, self._turn, self._given = state["epoch"], state["turn"], state["given"]
        self._loader.set_epoch(state["epoch"])
        if self._worker < self._busy_workers():
            self._dataset.epoch.set(self._rank, state["epoch"])
        if state["loader"]["finished"]:
            self._items.skip(1)
            self._report()

    def _refuse_changed_mix_in_workers(self, saved: Mapping[str, Any]) -> None:
        """Each worker would change a mix at its own position, and the next epoch's workers would not know of it."""
        mix = runner_of(self._loader).program.mix_state()
        if not mix or mix["start"] == saved["mix"]["start"] or torch.utils.data.get_worker_info() is None:
            return
        if self._workers > 1 or self._outline.steps_per_epoch is not None:
            raise StateError(
                "The mix has changed, and a DataLoader's workers cannot agree on the step where it did.\n"
                "Restore the mix to resume. To change one, train with feedline.torch.Loader or with num_workers=0."
            )

    def _begin(self, batch_size: int | None) -> None:
        if batch_size is not None and not self._dataset.of_records:
            raise ValueError(
                f"This data is batched already, and the DataLoader would batch it again, {batch_size} at a time.\n"
                "Pass batch_size=None to the DataLoader. Under Trainer, use feedline.hf.Trainer."
            )
        self._epoch = self._dataset.epoch.get(self._rank) if self._epoch is None else self._epoch
        self._turn = batch_size or 1
        self._loader.set_epoch(self._epoch)
        self._items.skip(self._worker * self._turn)
        self._report()

    @property
    def _outline(self) -> Schedule:
        return runner_of(self._loader).outline()

    def _report(self) -> None:
        assert self._epoch is not None
        if self._loader.epoch != self._epoch and self._worker < (workers := self._busy_workers()):
            self._dataset.epoch.finish(self._rank, self._epoch, self._loop, self._worker, workers)

    def _busy_workers(self) -> int:
        """How many workers get a turn. Only these advance the epoch, since the others may start after it is over."""
        if self._outline.steps_per_epoch is None:
            return self._workers
        return min(self._workers, -(-len(self._loader) // (self._turn or 1)))
