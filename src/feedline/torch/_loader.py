"""The loader that yields tensors."""

from typing import Any

import torch

from feedline._arguments import one_of
from feedline._engine.feed import Feed
from feedline._engine.prefetch import Inline, Prefetch
from feedline._loader import loader
from feedline._loader.shard import Shard
from feedline._pipeline.dataset import Dataset
from feedline._pipeline.stream import Stream
from feedline._plan.schedule import Schedule
from feedline._torch_group import TorchGroup
from feedline._workers.buffers import BufferPool
from feedline._workers.threads import Threads
from feedline.torch._batch_sampler import BatchSampler
from feedline.torch._device import OnDevice, OnHost, Upload, buffers_for
from feedline.torch._loss_weight import WeighBy, Weighted
from feedline.torch._normalize import defer_normalization
from feedline.torch._ranks import Peers, name_after_caller, require_same_data, shard_in


class Loader(loader.Loader):
    """`feedline.Loader` with tensors, and all of its arguments.

    Args:
        device: Where to deliver. For a GPU, batches are made in pinned memory and copied on a side stream ahead of
            use, and decoded images travel as uint8 and are normalised there.
        loss_weight: "labels" or "records" adds `batch["loss_weight"]`. Multiply the micro-batch's mean loss by it, and
            DDP's gradient is that of the whole step's mean over labels, or records. It already divides by `accumulate`.
        shard: Also a process group, or one dimension of a `DeviceMesh`.
    """

    def __init__(
        self,
        data: Dataset | Stream,
        *,
        device: torch.device | str | int | None = None,
        loss_weight: WeighBy | None = None,
        shard: Any = None,
        **options: Any,
    ) -> None:
        self._peers = Peers()
        if not (shard is None or isinstance(shard, Shard | tuple)):
            shard, self._peers = shard_in(shard)
        if loss_weight is not None:
            one_of("loss_weight", loss_weight, WeighBy)
        self._weigh_by = loss_weight
        self._loss_divisor = 1
        super().__init__(data, shard=shard, **options)
        self._device = torch.device("cpu" if device is None else device)
        if self._device.type == "cuda" and not torch.cuda.is_available():
            raise ValueError(f"device is {str(self._device)!r}, and torch finds no GPU.\nLeave device out.")
        self._name = name_after_caller()
        self._compared = False

    @property
    def batch_sampler(self) -> BatchSampler:
        """For frameworks that expect a `DataLoader`'s: it has `batch_size` and `sampler.set_epoch`."""
        return BatchSampler(self)

    def _adopt(self, accumulate: int, setting: str) -> None:
        """Steps with a framework that accumulates this many micro-batches, and divides each one's loss by that."""
        self._accumulate_as(accumulate, setting)
        if self._loss_divisor != accumulate:
            self._loss_divisor = accumulate
            self.close()

    def _deliver_to(self, device: torch.device) -> None:
        """Takes a framework's device, unless the user has named one."""
        if self._device.type == "cpu" and device.type != "cpu":
            self._device = device
            self.close()

    def _open(self, schedule: Schedule) -> Feed:
        if not self._compared:
            require_same_data(self._name, self._identity() | self._mixture(), self.shard, self._peers.ranks)
            self._compared = True
        feed = self._tensors(schedule)
        if self._weigh_by is None:
            return feed
        is_planned = isinstance(self._data, Dataset)
        return Weighted(
            feed, schedule, self._weigh_by, self._others(schedule), self._group, self._loss_divisor, is_planned
        )

    @property
    def _group(self) -> Any:
        return (
            super()._group
            if self._peers.ranks is None or self.shard.count == 1
            else self._peers.group and TorchGroup(self._peers.group)
        )

    def _tensors(self, schedule: Schedule) -> Feed:
        if self._device.type == "cpu":
            return OnHost(super()._open(schedule))
        if isinstance(self._data, Stream):  # Its lanes belong to one thread.
            upload = Upload(super()._open(schedule), self._device)
            return OnDevice(Inline(schedule, upload), upload, lambda batch: batch)
        maker, normalization = defer_normalization(self._data._batch_maker())
        host = self._staffing.feed(schedule, maker, buffers_for(self._device), self._tally)
        upload = Upload(host, self._device)
        # One more stage, a batch ahead, so that neither pinning nor copying happens on the training thread.
        if isinstance(host, Inline):
            return OnDevice(Inline(schedule, upload), upload, normalization)
        ahead = Prefetch(schedule, Threads(upload, 1, BufferPool()), upload.finish, depth=1, max_bytes=1)
        return OnDevice(ahead, upload, normalization)


def loader_to_prepare(data: Loader | Dataset | Stream, remedy: str) -> Loader:
    """What a framework's `prepare` was given, as a loader."""
    if isinstance(data, Dataset | Stream):
        return Loader(data)
    if not isinstance(data, Loader):
        raise TypeError(
            f"prepare takes a feedline.torch.Loader or a batched dataset, not a {type(data).__name__}.\n{remedy}"
        )
    return data
