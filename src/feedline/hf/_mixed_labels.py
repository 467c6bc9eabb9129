"""Cross-entropy for the labels of `Mixup`. transformers' classifiers would take floats for a multi-label problem."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from feedline._engine.program import Program
from feedline._indexed.mix import Mix
from feedline._indexed.program import DatasetProgram
from feedline._ops.reader import Reader
from feedline.hf._loss import forward_owner
from feedline.torch._accelerator import patch_attribute


def mixes_labels(program: Program) -> bool:
    return isinstance(program, DatasetProgram) and _pairs_records(program.reader)


def _pairs_records(reader: Reader) -> bool:
    parts = reader.source.parts.values() if isinstance(reader.source, Mix) else ()
    return reader.has_partners or any(_pairs_records(part.reader) for part in parts)


def with_cross_entropy(trainer: Any) -> AbstractContextManager[None]:
    """For one call of `compute_loss`. A loss that the user has written or chosen stays as it is."""
    owner, problem = forward_owner(trainer.model), getattr(getattr(trainer.model, "config", None), "problem_type", None)
    is_stock = owner.__module__.startswith("transformers.") and owner.__name__.endswith("Classification")
    if not is_stock or trainer.compute_loss_func is not None or problem in ("multi_label_classification", "regression"):
        return nullcontext()

    def mean_loss(outputs: Any, labels: torch.Tensor, **_: Any) -> torch.Tensor:
        smoothing = trainer.args.label_smoothing_factor
        return torch.nn.functional.cross_entropy(outputs[0].float(), labels, label_smoothing=smoothing)

    return patch_attribute(trainer, "compute_loss_func", mean_loss)
