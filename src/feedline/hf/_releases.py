"""What differs between the supported releases of transformers."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from transformers import Trainer
from transformers import trainer as trainer_module

from feedline.torch._accelerator import patch_attribute


def parallel_size(trainer: Any, kind: str) -> int:
    """The size of the "tp", "cp" or "sp" group. Trainer has no getter for some of them, or leaves Accelerate out."""
    size = int(getattr(trainer.accelerator.parallelism_config, f"{kind}_size", 1))
    return max(size, trainer.get_tp_size()) if kind == "tp" else size


def sampling_strategy(args: Any) -> str:
    if hasattr(args, "train_sampling_strategy"):
        return str(args.train_sampling_strategy)
    return "group_by_length" if args.group_by_length else "random"


def declared_scaling(trainer: Any) -> bool | None:
    """`loss_is_scaled_for_ga`, where Trainer heeds it."""
    return trainer.loss_is_scaled_for_ga if hasattr(Trainer, "loss_is_scaled_for_ga") else None


def resuming_through(hook: Callable[[Any, int], Any], kind: type) -> AbstractContextManager[None]:
    """Has a Trainer with no `get_resumed_dataloader` call `hook` for loaders of this kind, which it cannot rebuild."""
    if hasattr(Trainer, "get_resumed_dataloader"):
        return nullcontext()
    skip = trainer_module.skip_first_batches
    return patch_attribute(
        trainer_module,
        "skip_first_batches",
        lambda data, count: (hook if isinstance(data, kind) else skip)(data, count),
    )
