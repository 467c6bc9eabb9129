"""What the adapters for Accelerate and for Trainer, which runs on it, share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import recursively_apply

from feedline._loader.loader import Loader, runner_of
from feedline._loader.shard import Shard
from feedline._log import warn
from feedline._ranks import torchruns_ranks
from feedline._torch_group import world
from feedline.torch._gather import gather_rows


class Replicas:
    """The data-parallel replicas among an accelerator's processes. `peers` consecutive processes share batches."""

    def __init__(self, accelerator: Accelerator, peers: int) -> None:
        self.accelerator = accelerator
        self.shard = Shard(accelerator.process_index // peers, accelerator.num_processes // peers)
        self.is_leader = accelerator.process_index % peers == 0
        """Whether this process is the one that reports its replica's results."""
        self._ranks = replace(everyone, peers=peers) if peers > 1 and (everyone := world()) else None
        if accelerator.num_processes == 1 and accelerator.device.type == "cpu" and (ranks := torchruns_ranks()) > 1:
            warn(
                f"The job has {ranks} ranks, and Accelerate runs each alone, so all get the same records.\n"
                "To train on CPUs together, pass TrainingArguments(use_cpu=True) or Accelerator(cpu=True)."
            )

    def bind(self, loader: Loader, **settings: Any) -> None:
        """Gives the loader this replica's shard, the group of replicas, and the other settings of `Runner.bind`."""
        runner = runner_of(loader)
        if runner.chosen_shard is not None and runner.chosen_shard.count != self.shard.count:
            raise ValueError(
                f"The loader reads one shard of {runner.chosen_shard.count}, and there are {self.shard.count} "
                "data-parallel replicas, so records would be lost or repeated.\nLeave shard= out."
            )
        runner.bind(shard=self.shard, ranks=self._ranks, **settings)

    def gather(self, results: Any, valid: torch.Tensor) -> Any:
        """The valid rows of every replica's tensors. A tensor with no row for each record is gathered whole."""

        def one(tensor: torch.Tensor) -> torch.Tensor:
            rows = torch.atleast_1d(tensor)  # type: ignore[no-untyped-call]
            if tensor.ndim and len(rows) == len(valid):
                rows = rows[valid.to(rows.device)]
            return gather_rows(rows if self.is_leader else rows[:0], self.accelerator.gather)

        return recursively_apply(one, results, error_on_other_type=True)


@contextmanager
def active(accelerator: Accelerator, loader: Any) -> Iterator[None]:
    """Has Accelerate read `end_of_dataloader` from this loader. All uses of Accelerate's private names are here."""
    loader.end_of_dataloader = False
    accelerator.gradient_state._add_dataloader(loader)  # noqa: SLF001
    try:
        yield
    finally:
        accelerator.gradient_state._remove_dataloader(loader)  # noqa: SLF001


@contextmanager
def patch_attribute(owner: object, name: str, value: object) -> Iterator[None]:
    """Sets an attribute of one object for the block, then restores it, even if the block has set it again."""
    before = vars(owner).get(name, patch_attribute)
    setattr(owner, name, value)
    try:
        yield
    finally:
        vars(owner).pop(name, None)
        if before is not patch_attribute:
            vars(owner)[name] = before
