"""The loader for whatever feedline data a Trainer was given."""

from dataclasses import replace
from typing import Any

from transformers import DataCollatorWithPadding, default_data_collator

from feedline._engine.batching import Collate
from feedline._indexed.program import DatasetProgram
from feedline._loader import loader as numpy_loader
from feedline._loader.loader import fresh_copy, runner_of
from feedline._loader.runner import Accumulation
from feedline._log import warn
from feedline._ops.collate import Collation
from feedline._pipeline.pipeline import Pipeline, is_batched, program_of
from feedline._plan.steps import Last
from feedline._text.model_inputs import Fields, NamingSuspects, WithCollator, WithPadding
from feedline._text.pad import Pad
from feedline.hf._batches import Batches
from feedline.hf._private import model_inputs, train_batch_size
from feedline.hf._releases import parallel_size, sampling_strategy
from feedline.torch import Loader
from feedline.torch._accelerator import Replicas
from feedline.torch._foreign import ForeignBatches

_DEFAULT_BATCH_SIZE = 8


def is_ours(data: object) -> bool:
    return isinstance(data, Pipeline | numpy_loader.Loader | ForeignBatches)


def is_batched_by_user(data: object) -> bool:
    return is_batched(data) if isinstance(data, Pipeline) else is_ours(data)


def batches_for(trainer: Any, data: Any, training: bool = False, collate: Collation | None = None) -> Batches:
    """This rank's model inputs from a dataset, a stream, a loader or a DALI iterator.

    Args:
        collate: For unbatched data, what to use in place of the trainer's `data_collator`.
    """
    if parallel_size(trainer, "sp") > 1:
        raise ValueError("DeepSpeed's sequence parallelism re-shards a DataLoader.\nUse context parallelism instead.")
    replicas = Replicas(trainer.accelerator, parallel_size(trainer, "tp") * parallel_size(trainer, "cp"))
    args = trainer.args
    fields = Fields(model_inputs(trainer), args.remove_unused_columns)
    if isinstance(data, ForeignBatches):
        return Batches(data, fields, replicas)
    is_sized_by_user, defers_workers = is_batched_by_user(data), False
    if isinstance(data, Loader):
        loader = fresh_copy(data)
    elif isinstance(data, numpy_loader.Loader):
        raise TypeError("Trainer needs tensors, and this loader yields NumPy arrays.\nUse feedline.torch.Loader.")
    else:
        if not is_sized_by_user:
            data = _in_order(data, args) if training else data
            data, collator, fields = _collation(data, collate or trainer.data_collator, fields)
            size = train_batch_size(trainer) * args.gradient_accumulation_steps if training else args.eval_batch_size
            last: Last = "drop" if training and args.dataloader_drop_last else "keep"
            data = data.batch(size * replicas.shard.count, last, collator)
        defers_workers = not (training or args.dataloader_num_workers) and _is_finite_and_needs_processes(data)
        loader = Loader(data, workers=0 if defers_workers else args.dataloader_num_workers or None)
    accumulation = Accumulation(args.gradient_accumulation_steps, "gradient_accumulation_steps", divides_loss=False)
    replicas.bind(loader, device=args.device, accumulation=accumulation if training else None, fill_last=True)
    _name_suspects(loader, fields)
    if training and is_sized_by_user:
        _warn_of_another_size(loader, args)
    batches = Batches(loader, fields, replicas)
    batches.defers_workers = defers_workers
    return batches


def _in_order(data: Any, args: Any) -> Any:
    if (strategy := sampling_strategy(args)) not in ("random", "sequential"):
        raise ValueError(
            f"Sampling by {strategy!r} needs Trainer's own sampler.\n"
            "Leave train_sampling_strategy or group_by_length out, and group records by length with batch_by_tokens()."
        )
    if strategy == "random" and program_of(data).needs_shuffle:
        return data.shuffle(args.seed if args.data_seed is None else args.data_seed)
    return data


def _collation(data: Any, collator: Any, fields: Fields) -> tuple[Any, Collate | None, Fields]:
    """The records to batch, their `collate=`, and what is left to do to each batch's fields.

    Only the default collator adds an operation. A stream's saved state names those, so that must stay as it is.
    """
    if collator is default_data_collator:  # feedline's own does the same, and needs no worker process.
        return data.map(fields.also("position_ids")) if fields.drops else data, None, fields
    if isinstance(collator, Collation):
        return data, collator, fields
    if type(collator) is DataCollatorWithPadding:
        pad = Pad(getattr(collator.tokenizer, "pad_token_id", None) or 0)
        return data, WithPadding(WithCollator(collator, fields), pad), fields.also("attention_mask")
    return data, WithCollator(collator, fields), replace(fields, drops=False)


def _is_finite_and_needs_processes(data: Pipeline) -> bool:
    program = program_of(data)
    if not isinstance(program, DatasetProgram) or program.is_endless:
        return False
    return program.reader.needs_process or program.batching.needs_process


def _name_suspects(loader: Loader, fields: Fields) -> None:
    runner = runner_of(loader)
    if not (batching := runner.program.batching).chain.operations:  # A function after `batch` must see no new field.
        batching = replace(batching, built_in=NamingSuspects(batching.built_in, fields))
        runner.program = replace(runner.program, batching=batching)


def _warn_of_another_size(loader: Loader, args: Any) -> None:
    ours = runner_of(loader).chosen_step_size
    theirs = args.train_batch_size * loader.shard.count * loader.accumulate
    if ours not in (None, theirs) and args.per_device_train_batch_size != _DEFAULT_BATCH_SIZE:
        warn(
            f"The data is batched in steps of {ours} records over all ranks, which is what is trained on. "
            f"per_device_train_batch_size={args.per_device_train_batch_size} would make {theirs}: leave it out, "
            "or leave the data unbatched."
        )
