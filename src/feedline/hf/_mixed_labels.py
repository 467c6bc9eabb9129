"""Cross-entropy for the labels of `Mixup`. transformers' classifiers would take floats for a multi-label problem."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from feedline.hf._loss import runs_stock_forward
from feedline.torch._accelerator import patch_attribute


def with_cross_entropy(trainer: Any) -> AbstractContextManager[None]:
    """For one call of `compute_loss`. A loss that the user has written or chosen stays as it is."""
    is_stock = runs_stock_forward(trainer.model, "Classification")
    problem = getattr(getattr(trainer.model, "config", None), "problem_type", None)
    if not is_stock or trainer.compute_loss_func is not None or problem in ("multi_label_classification", "regression"):
        return nullcontext()

    def mean_loss(outputs: Any, labels: torch.Tensor, **_: Any) -> torch.Tensor:
        smoothing = trainer.args.label_smoothing_factor
        return torch.nn.functional.cross_entropy(outputs[0].float(), labels, label_smoothing=smoothing)

    return patch_attribute(trainer, "compute_loss_func", mean_loss)
