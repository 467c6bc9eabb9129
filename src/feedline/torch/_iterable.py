"""`IterableDataset`: feedline data for a stock `DataLoader`."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import torch
import torch.distributed as dist

from feedline._arguments import whole_number
from feedline._errors import StateError
from feedline._loader.loader import Loader
from feedline._loader.shard import Shard, find_shard
from feedline._ops.context import Made
from feedline._pipeline.dataset import Dataset
from feedline._pipeline.stream import Stream
from feedline._plan.keys import derive
from feedline._plan.schedule import Position, Schedule
from feedline.torch._callers import batch_size_of, is_accelerate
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
        self._of_records = isinstance(data, Dataset) and data._batching is None
        self._records = data._order.length if self._of_records and steps is None else None
        data = data.batch(per_shard=1, collate=list) if self._of_records else data
        self._loader = _SkippingLoader(data, shard=shard, steps=steps, workers=0)
        self._epoch = SharedEpoch()
        self._loops = 0
        self._place: Shard | None = None
        """Among all ranks, for a worker that was spawned and has no process group to ask."""

    @property
    def epoch(self) -> int:
        """The epoch that the next loop gives. It advances once the workers have made all of one."""
        return self._epoch.get(self._world.index)

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next loop's epoch, in persistent workers too."""
        if is_accelerate(sys._getframe(1)) and self._shard.count > 1:
            raise ValueError(
                "This data is sharded already, and Accelerate is about to shard it again, which would lose batches.\n"
                "Use feedline.accelerate.prepare in place of accelerator.prepare, or feedline.hf.Trainer."
            )
        self._epoch.restart(self._world.index, whole_number("epoch", epoch, least=0))

    def __len__(self) -> int:
        return len(self._new_loader())

    def __iter__(self) -> Iterator[Any]:
        worker = torch.utils.data.get_worker_info()
        self._loops += 1
        if worker is None:
            return _Share(self, 0, 1, self._loops)
        # New workers share a new base seed, and persistent ones count their loops alike.
        return _Share(self, worker.id, worker.num_workers, derive(worker.seed - worker.id, self._loops))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | ({"_place": find_shard()} if _has_group() else {})

    @property
    def _world(self) -> Shard:
        return find_shard() if _has_group() else self._place or find_shard()

    @property
    def _shard(self) -> Shard:
        return self._loader._shard or self._world

    def _new_loader(self) -> _SkippingLoader:
        if self._records and self._records % self._shard.count:
            raise ValueError(
                f"{self._records} records do not divide among {self._shard.count} ranks, so one would run out early.\n"
                "Add .batch(size) to the data, and pass batch_size=None to the DataLoader."
            )
        loader = self._loader._copy()
        loader._shard = self._shard
        return loader


def _has_group() -> bool:
    return dist.is_available() and dist.is_initialized()


class _SkippingLoader(Loader):
    """Can pass over a micro-batch without reading it."""

    is_skipping = False

    def _take(self, schedule: Schedule, position: Position, user: object) -> Made:
        return Made(None, 0, 0, {}, ()) if self.is_skipping else super()._take(schedule, position, user)


class _Share(Iterator[Any]):
    """One worker's turns in one loop. A `DataLoader` asks its workers in rotation, which restores the order."""

    def __init__(self, dataset: IterableDataset, worker: int, workers: int, loop: int) -> None:
        self._dataset, self._worker, self._workers, self._loop = dataset, worker, workers, loop
        self._rank = dataset._world.index
        self._loader = dataset._new_loader()
        self._items = iter(self._loader)
        self._epoch: int | None = None
        """Bound at the first item: until then, a persistent worker may still be finishing the last loop."""
        self._turn = 0
        """Items in one turn; 0 before the first."""
        self._given = 0

    def __next__(self) -> Any:
        if not self._turn:
            self._begin(batch_size_of(sys._getframe(1)))
        item = next(self._items)
        self._given += 1
        if self._given % self._turn == 0:
            self._skip((self._workers - 1) * self._turn)
        self._report()  # Not at StopIteration, which a caller who stops at `len` never asks for.
        return item[0] if self._dataset._of_records else map_tensors(item)

    def state_dict(self) -> dict[str, Any]:
        """For torchdata's `StatefulDataLoader`."""
        return {
            "epoch": self._dataset.epoch if self._epoch is None else self._epoch,
            "turn": self._turn,
            "given": self._given,
            "shards": self._loader._shard_if_needed().count,
            "loader": self._loader.state_dict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if self._workers > 1 and state["shards"] != self._loader._shard_if_needed().count:
            raise StateError(
                f"This state was saved on {state['shards']} ranks, and the workers' turns depend on that number.\n"
                "Resume on as many. With batch(size), a state resumes on any."
            )
        self._loader.load_state_dict(state["loader"])
        self._epoch, self._turn, self._given = state["epoch"], state["turn"], state["given"]
        self._loader.set_epoch(state["epoch"])
        if self._worker < self._busy_workers():
            self._dataset._epoch.set(self._rank, state["epoch"])
        if state["loader"]["finished"]:
            self._skip(1)
            self._report()

    def _begin(self, batch_size: int | None) -> None:
        if batch_size is not None and not self._dataset._of_records:
            raise ValueError(
                f"This data is batched already, and the DataLoader would batch it again, {batch_size} at a time.\n"
                "Pass batch_size=None to the DataLoader. Under Trainer, use feedline.hf.Trainer."
            )
        self._epoch = self._dataset.epoch if self._epoch is None else self._epoch
        self._turn = batch_size or 1
        self._loader.set_epoch(self._epoch)
        self._skip(self._worker * self._turn)
        self._report()

    def _skip(self, count: int) -> None:
        self._loader.is_skipping = True
        with suppress(StopIteration):
            for _ in range(count):
                next(self._items)
        self._loader.is_skipping = False

    def _report(self) -> None:
        assert self._epoch is not None
        if self._loader.epoch != self._epoch and self._worker < (workers := self._busy_workers()):
            self._dataset._epoch.finish(self._rank, self._epoch, self._loop, self._worker, workers)

    def _busy_workers(self) -> int:
        """Those that get a turn. The others may start after the caller has finished the epoch, so they have no say."""
        if self._loader._steps_per_epoch is None:
            return self._workers
        return min(self._workers, -(-len(self._loader) // (self._turn or 1)))
