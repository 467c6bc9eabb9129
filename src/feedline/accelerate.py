"""feedline for Hugging Face Accelerate."""

from feedline._extras import require

require("accelerate", "hf")

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import compress
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import gather_object, recursively_apply

from feedline._loader.loader import runner_of
from feedline._loader.runner import Accumulation
from feedline._pipeline.dataset import Dataset
from feedline._pipeline.stream import Stream
from feedline.torch._accelerator import Replicas, active, patch_attribute
from feedline.torch._loader import Loader, loader_to_prepare

__all__ = ["prepare"]

_MICRO_BATCH = "train_micro_batch_size_per_gpu"


def prepare(accelerator: Accelerator, loader: Loader | Dataset | Stream, *, training: bool = True) -> "_Prepared":
    """Ties a loader, or a batched dataset, to `save_state`, `accumulate`, `gather_for_metrics` and the device.

    Use the result in place of the loader, whose methods it has. Do not pass it to `accelerator.prepare`. Under
    DeepSpeed, call it before that, so that it fills in a micro-batch size of "auto".

    Args:
        training: False for evaluation data, which is then neither cut for accumulation nor saved in checkpoints.
    """
    if isinstance(loader, _Prepared):
        return loader
    loader = loader_to_prepare(loader, "Pass models, optimisers and other loaders to accelerator.prepare.")
    plugin = accelerator.state.deepspeed_plugin
    deepspeed = {} if plugin is None else plugin.deepspeed_config
    replicas = Replicas(accelerator, _peers(accelerator, deepspeed))
    device = accelerator.device if accelerator.device_placement else None
    replicas.bind(loader, device=device, accumulation=_accumulation(accelerator, deepspeed) if training else None)
    if training and deepspeed.get(_MICRO_BATCH) == "auto":
        deepspeed[_MICRO_BATCH] = runner_of(loader).chosen_micro_batch_size or 1  # DeepSpeed only counts with it.
    prepared = _Prepared(replicas, loader)
    if training:
        accelerator.register_for_checkpointing(prepared)
    return prepared


def _peers(accelerator: Accelerator, deepspeed: Mapping[str, Any]) -> int:
    """How many consecutive processes need the same batches."""
    config = accelerator.parallelism_config
    if getattr(config, "sp_size", 1) > 1:
        raise ValueError("DeepSpeed's sequence parallelism re-shards a DataLoader.\nUse context parallelism instead.")
    if (size := deepspeed.get("tensor_parallel", {}).get("autotp_size", 0)) > 1:
        return int(size)
    return 1 if config is None else int(config.tp_size * config.cp_size)


def _accumulation(accelerator: Accelerator, deepspeed: Mapping[str, Any]) -> Accumulation:
    """DeepSpeed's setting wins, but Accelerate adopts it only once it has prepared the model."""
    count = deepspeed.get(name := "gradient_accumulation_steps")
    return Accumulation(count if isinstance(count, int) else accelerator.gradient_accumulation_steps, name)


class _Prepared:
    """A loader that tells its accelerator when the epoch ends, and which rows are real."""

    remainder = -1

    def __init__(self, replicas: Replicas, loader: Loader) -> None:
        self._replicas = replicas
        self._loader = loader
        self.end_of_dataloader = False

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def state_dict(self) -> dict[str, Any]:
        """What `save_state` asks for, on every rank."""
        return self._loader.gather_state()

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        accelerator, epoch = self._replicas.accelerator, self._loader.epoch
        gather = accelerator.gather_for_metrics
        with active(accelerator, self), patch_attribute(accelerator, "gather_for_metrics", gather):
            for batch in self._loader:
                self.end_of_dataloader = self._loader.epoch != epoch
                valid = batch.get("valid") if isinstance(batch, Mapping) else None
                if valid is None:
                    valid = torch.ones(runner_of(self._loader).tally.last_records, dtype=torch.bool)
                accelerator.gather_for_metrics = partial(self._gather_for_metrics, valid)
                yield batch

    def _gather_for_metrics(self, valid: torch.Tensor, input_data: Any, use_gather_object: bool = False) -> Any:
        accelerator = self._replicas.accelerator
        if accelerator.gradient_state.active_dataloader is not self:  # A nested loop over another loader.
            return type(accelerator).gather_for_metrics(accelerator, input_data, use_gather_object)
        try:
            recursively_apply(lambda tensor: tensor, input_data, error_on_other_type=True)
        except TypeError:
            use_gather_object = True
        if not use_gather_object:
            return self._replicas.gather(input_data, valid)
        items = list(compress(input_data, valid.tolist()) if len(input_data) == len(valid) else input_data)
        return gather_object(items if self._replicas.is_leader else [])
