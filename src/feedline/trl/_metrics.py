"""TRL's metrics as means over the real records, however ranks and micro-batches share them.

TRL gathers a value a record from every rank, which aborts or hangs where their numbers differ, and it would count the
copies that fill a step. So each rank computes its metrics alone, and they are then averaged with weights.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

from feedline.hf._releases import parallel_size
from feedline.torch._accelerator import patch_attribute
from feedline.trl._private import count_tokens, metrics_set_aside, unlogged_metrics


class _Mean(float):
    """A mean that knows how much it is taken over."""

    weight: float


@contextmanager
def pooled_metrics(
    trainer: Any, inputs: Mapping[str, Any], records: int, counts: Mapping[str, torch.Tensor]
) -> Iterator[None]:
    """Wraps one call of TRL's `compute_loss` on every rank, at the cost of one collective.

    `counts` has the number of tokens behind each metric that is a mean over tokens. The others are over `records`.
    """
    accelerator = trainer.accelerator
    with (
        metrics_set_aside(trainer) as found,
        patch_attribute(accelerator, "gather", _alone),
        patch_attribute(accelerator, "gather_for_metrics", _alone),
    ):
        yield
    found.pop("num_tokens", None)
    weights = {name: float(counts.get(name, records)) if records else 0.0 for name in found}
    rows = [(found[name][-1] * weight if weight else 0.0, weight) for name, weight in weights.items()]
    rows.append((_tokens_in(inputs) if records and trainer.model.training else 0, 0))
    ours = torch.tensor(rows, dtype=torch.float64, device=accelerator.device)
    *sums, (tokens, _) = accelerator.reduce(ours, "sum").tolist()
    for name, (total, weight) in zip(weights, sums, strict=True):
        if weight:
            _add(unlogged_metrics(trainer)[name], total, weight)
    count_tokens(trainer, round(tokens) // parallel_size(trainer, "tp"))


def _add(values: list[float], total: float, weight: float) -> None:
    """Keeps one running mean in the list, since TRL would give each of several the same weight."""
    if values and isinstance(before := values[-1], _Mean):
        total, weight = total + values.pop() * before.weight, weight + before.weight
    values.append(mean := _Mean(total / weight))
    mean.weight = weight


def _tokens_in(inputs: Mapping[str, Any]) -> int:
    return int(inputs["attention_mask"].sum() if "attention_mask" in inputs else inputs["input_ids"].numel())


def _alone(tensor: torch.Tensor) -> torch.Tensor:
    return tensor
