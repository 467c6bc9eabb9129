"""`loss_weight`: each micro-batch's share of its step."""

from collections.abc import MutableMapping
from typing import Any, Literal

import torch

from feedline._engine.batching import with_field
from feedline._engine.feed import Feed, FeedWrapper
from feedline._errors import DataError
from feedline._ops.context import Result
from feedline._plan.schedule import Position, Schedule
from feedline._ranks import Collective
from feedline._text.roles import IGNORED, counted_labels, labels_of_sides
from feedline.torch._tensors import map_tensors

WeighBy = Literal["labels", "records"]


class Weighted(FeedWrapper):
    """DDP averages over shards, so a micro-batch with `n` of the step's `total` weighs `n * shards / total`.

    Records are counted in the plan. Labels are counted in this shard's batches and summed over `ranks`. With no group,
    a rank makes the other shards' batches itself to count them. It also does so in a loop's first step, which may be a
    peek by one rank alone that a collective would hang. A stream sums every step, since it has no plan and other
    shards' lanes are expensive to open.
    """

    def __init__(
        self,
        inner: Feed,
        schedule: Schedule,
        by: WeighBy,
        ranks: Collective | None,
        divisor: int,
        is_planned: bool,
        device: torch.device,
    ) -> None:
        """`divisor` is what a framework divides each loss by, which the weights undo."""
        super().__init__(inner)
        self._schedule, self._by, self._ranks = schedule, by, ranks
        self._divisor, self._is_planned, self._device = divisor, is_planned, device
        self._step: dict[Position, Result] = {}
        self._next_step: Position | None = None

    def take(self, position: Position) -> Result:
        if position not in self._step:
            self._step = self._weigh(position)
        return self._step.pop(position)

    def _weigh(self, position: Position) -> dict[Position, Result]:
        """All of this shard's step, also where a resume starts inside it."""
        schedule = self._schedule
        step = {at: self.inner.take(at) for at in (position._replace(micro=n) for n in range(schedule.accumulate))}
        counts = torch.stack([self._count(result) for result in step.values()])
        total = self._total(counts.sum(), position).to(counts.device)
        self._next_step = schedule.after(position._replace(micro=schedule.accumulate - 1))
        weights = counts.float() * (schedule.shards * self._divisor) / total.clamp(min=1)
        weights = weights.to(self._device, non_blocking=self._device.type == "cuda")
        return {
            at: result._replace(value=with_field(result.value, "loss_weight", weight))
            for (at, result), weight in zip(step.items(), weights, strict=True)
            if at.micro >= position.micro
        }

    def _count(self, result: Result) -> torch.Tensor:
        return torch.tensor(result.records) if self._by == "records" else _count_labels(result.value)

    def _total(self, ours: torch.Tensor, position: Position) -> torch.Tensor:
        if self._by == "records" and self._is_planned:
            return torch.tensor(sum(self._schedule.step_sizes(position)))
        if self._ranks is not None and (position == self._next_step or not self._is_planned):
            return torch.as_tensor(self._ranks.sum(ours))
        return ours + sum(
            int(self._count(result._replace(value=map_tensors(result.value)))) for result in self.other_shards(position)
        )


def _count_labels(batch: Any) -> torch.Tensor:
    """It first takes the labels off the copies that pad a step, so that they add nothing to the loss either."""
    fields = batch.items() if isinstance(batch, MutableMapping) else ()
    tensors = [name for name, value in fields if isinstance(value, torch.Tensor)]
    if not (names := counted_labels(tensors)):
        raise DataError(
            'loss_weight="labels" needs a tensor "labels" in each batch.\n'
            'Collate with Pad(pad_id, labels="causal"), or pass loss_weight="records".'
        )
    for name in {*names, *labels_of_sides(tensors)} if "valid" in batch else ():
        if (is_real := _is_real(batch, batch[name])) is not None:
            # Not in place: a collator may give one tensor as both the tokens and the labels.
            batch[name] = batch[name].masked_fill(~is_real, IGNORED)
    return torch.stack([(batch[name] != IGNORED).sum() for name in names]).sum()


def _is_real(batch: Any, labels: torch.Tensor) -> torch.Tensor | None:
    """`valid`, spread over the labels. The records may be rows, or lie end to end in one row."""
    valid: torch.Tensor = batch["valid"]
    if len(valid) == len(labels):
        return valid.view(-1, *[1] * (labels.ndim - 1))
    if len(labels) != 1 or getattr(batch.get("position_ids"), "shape", None) != labels.shape:
        return None
    is_first = batch["position_ids"][0] == 0
    if is_first.sum() == len(valid):
        return valid[is_first.cumsum(0) - 1]
    width, rest = divmod(len(is_first), len(valid))  # Packed rows hold several documents, and are of one width.
    return valid.repeat_interleave(width) if width and not rest and is_first[::width].all() else None
