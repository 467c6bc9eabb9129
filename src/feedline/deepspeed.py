"""feedline for DeepSpeed's own engine. Under Trainer, `feedline.hf` is enough."""

from feedline._extras import require

require("deepspeed", "deepspeed")

from typing import Any

from feedline._loader.loader import runner_of
from feedline._loader.runner import Accumulation, Runner
from feedline._pipeline.dataset import Dataset
from feedline._pipeline.stream import Stream
from feedline.torch._loader import Loader, loader_to_prepare
from feedline.torch._ranks import shard_in

__all__ = ["prepare"]


def prepare(engine: Any, loader: Loader | Dataset | Stream) -> Loader:
    """Gives a training loader, or a batched dataset, the engine's data-parallel shard, accumulation and device.

    Raises `ValueError` where the two disagree. `loss_weight` then allows for the division in `engine.backward`.
    """
    loader = loader_to_prepare(loader, "Import Loader from feedline.torch, and pass the engine first.")
    if engine.data_parallel_group is None:
        raise ValueError(
            "This engine names no data-parallel group, as under Ulysses sequence parallelism.\n"
            "Leave prepare out, and give the loader shard= and accumulate= yourself."
        )
    runner, (shard, ranks) = runner_of(loader), shard_in(engine.data_parallel_group)
    if runner.chosen_shard not in (None, shard):
        raise ValueError(
            f"The loader reads {runner.chosen_shard}, and this rank is {shard} among the engine's data-parallel "
            "replicas, so records could be lost or repeated.\nLeave shard= out."
        )
    accumulation = Accumulation(engine.gradient_accumulation_steps(), "gradient_accumulation_steps")
    runner.bind(shard=shard, ranks=ranks, device=engine.device, accumulation=accumulation)
    _require_same_size(runner, engine.train_micro_batch_size_per_gpu())
    return loader


def _require_same_size(runner: Runner, theirs: int) -> None:
    """Compares DeepSpeed's micro-batch size with the loader's largest, since DeepSpeed cannot state an uneven step."""
    ours, parts = runner.chosen_micro_batch_size, runner.schedule().steps.parts
    if ours not in (None, theirs):
        raise ValueError(
            f"The loader's micro-batches hold up to {ours} records, and train_micro_batch_size_per_gpu is {theirs}.\n"
            f"Set it to {ours} and leave train_batch_size out, or use batch({theirs * parts}), which counts the "
            "records of a step over all ranks and accumulation."
        )
