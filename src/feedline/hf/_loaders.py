"""The loader for whatever feedline data a Trainer was given."""

from dataclasses import replace
from typing import Any

from transformers import default_data_collator

from feedline._loader import loader as numpy_loader
from feedline._loader.loader import fresh_copy, runner_of
from feedline._loader.runner import Accumulation
from feedline._log import warn
from feedline._ops.collate import Collation
from feedline._pipeline.pipeline import Pipeline, is_batched, program_of
from feedline.hf._batches import Batches
from feedline.hf._inputs import Fields, WithCollator
from feedline.hf._private import model_inputs
from feedline.torch import Loader
from feedline.torch._accelerator import Replicas
from feedline.torch._foreign import ForeignBatches

_DEFAULT_BATCH_SIZE = 8


def is_ours(data: object) -> bool:
    return isinstance(data, Pipeline | numpy_loader.Loader | ForeignBatches)


def batches_for(trainer: Any, data: Any, training: bool = False) -> Batches:
    """This rank's model inputs from a dataset, a stream, a loader or a DALI iterator."""
    if trainer.get_sp_size() > 1:
        raise ValueError("DeepSpeed's sequence parallelism re-shards a DataLoader.\nUse context parallelism instead.")
    replicas = Replicas(trainer.accelerator, trainer.get_tp_size() * trainer.get_cp_size())
    args = trainer.args
    fields = Fields(model_inputs(trainer), args.remove_unused_columns)
    if isinstance(data, ForeignBatches):
        return Batches(data, fields, replicas)
    if isinstance(data, Loader):
        loader = fresh_copy(data)
    elif isinstance(data, numpy_loader.Loader):
        raise TypeError("Trainer needs tensors, and this loader yields NumPy arrays.\nUse feedline.torch.Loader.")
    else:
        if not is_batched(data):
            data, fields = _batched(trainer, data, fields, replicas.shard.count, training)
        loader = Loader(data, workers=args.dataloader_num_workers or None)
    accumulation = Accumulation(args.gradient_accumulation_steps, "gradient_accumulation_steps", divides_loss=False)
    replicas.bind(loader, device=args.device, accumulation=accumulation if training else None, fill_last=True)
    if training:
        _warn_of_another_size(loader, args)
    return Batches(loader, fields, replicas)


def _batched(trainer: Any, data: Any, fields: Fields, shards: int, training: bool) -> tuple[Pipeline, Fields]:
    args, collator = trainer.args, trainer.data_collator
    if training and args.train_sampling_strategy not in ("random", "sequential"):
        raise ValueError(
            f"train_sampling_strategy={args.train_sampling_strategy!r} needs Trainer's own sampler.\n"
            "Leave it out, and group records by length with batch_by_tokens()."
        )
    if training and args.train_sampling_strategy == "random" and program_of(data).needs_shuffle:
        data = data.shuffle(args.seed if args.data_seed is None else args.data_seed)
    if collator is default_data_collator:  # feedline's own does the same, and needs no worker process.
        data, collator = data.map(fields) if fields.drops else data, None
    elif not isinstance(collator, Collation):
        collator, fields = WithCollator(collator, fields), replace(fields, drops=False)
    size = (args.train_batch_size * args.gradient_accumulation_steps if training else args.eval_batch_size) * shards
    return data.batch(size, "drop" if training and args.dataloader_drop_last else "keep", collator), fields


def _warn_of_another_size(loader: Loader, args: Any) -> None:
    ours = runner_of(loader).chosen_step_size
    theirs = args.train_batch_size * loader.shard.count * loader.accumulate
    if ours not in (None, theirs) and args.per_device_train_batch_size != _DEFAULT_BATCH_SIZE:
        warn(
            f"The data is batched in steps of {ours} records over all ranks, which is what is trained on. "
            f"per_device_train_batch_size={args.per_device_train_batch_size} would make {theirs}: leave it out, "
            "or leave the data unbatched."
        )
