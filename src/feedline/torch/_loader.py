"""The loader that yields tensors."""

from typing import Any

import torch

from feedline._arguments import one_of
from feedline._loader import loader
from feedline._loader.shard import Shard
from feedline._pipeline.dataset import Dataset
from feedline._pipeline.stream import Stream
from feedline.torch._batch_sampler import BatchSampler
from feedline.torch._loss_weight import WeighBy
from feedline.torch._ranks import name_after_caller, shard_in
from feedline.torch._runner import TorchRunner


class Loader(loader.Loader):
    """`feedline.Loader` with tensors, and all of its arguments.

    Args:
        device: Where to deliver. For a GPU, batches are made in pinned memory and copied on a side stream ahead of
            use, and decoded images travel as uint8 and are normalised there.
        loss_weight: "labels" or "records" adds `batch["loss_weight"]`. Multiply the micro-batch's mean loss by it, and
            DDP's gradient is that of the whole step's mean over labels, or records. It already divides by `accumulate`.
        shard: Also a process group, or one dimension of a `DeviceMesh`.
    """

    _runner_class = TorchRunner
    _runner: TorchRunner

    def __init__(
        self,
        data: Dataset | Stream,
        *,
        device: torch.device | str | int | None = None,
        loss_weight: WeighBy | None = None,
        shard: Any = None,
        **options: Any,
    ) -> None:
        ranks = None
        if not (shard is None or isinstance(shard, Shard | tuple)):
            shard, ranks = shard_in(shard)
        if loss_weight is not None:
            one_of("loss_weight", loss_weight, WeighBy)
        super().__init__(data, shard=shard, **options)
        device = None if device is None else torch.device(device)
        if device is not None and device.type == "cuda" and not torch.cuda.is_available():
            raise ValueError(f"device is {str(device)!r}, and torch finds no GPU.\nLeave device out.")
        runner = self._runner
        runner.chosen_ranks, runner.chosen_device, runner.weigh_by = ranks, device, loss_weight
        runner.name = name_after_caller()

    @property
    def batch_sampler(self) -> BatchSampler:
        """For frameworks that expect a `DataLoader`'s: it has `batch_size` and `sampler.set_epoch`."""
        return BatchSampler(self)


def loader_to_prepare(data: Loader | Dataset | Stream, remedy: str) -> Loader:
    """What a framework's `prepare` was given, as a loader."""
    if isinstance(data, Dataset | Stream):
        return Loader(data)
    if not isinstance(data, Loader):
        raise TypeError(
            f"prepare takes a feedline.torch.Loader or a batched dataset, not a {type(data).__name__}.\n{remedy}"
        )
    return data
