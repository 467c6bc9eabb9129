"""Exact results from Trainer's evaluation loop, where ranks hold different numbers of records."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from accelerate.utils import recursively_apply
from transformers import EvalPrediction

from feedline.hf._batches import Batches
from feedline.hf._inputs import Inputs, calling, count_labels
from feedline.hf._loss import shifts_labels, unscaled


class Evaluation:
    """Wraps four of a trainer's functions for one evaluation loop, a subclass's overrides included."""

    def __init__(self, trainer: Any, batches: Batches) -> None:
        self._trainer, self._replicas = trainer, batches.replicas
        self._step, self._loss, self._metrics = trainer.prediction_step, trainer.compute_loss, trainer.compute_metrics
        # Without concatenation, or with metrics computed batch by batch, results stay in their batches, unsorted.
        is_whole = trainer.args.eval_do_concat_batches and not trainer.args.batch_eval_metrics
        self._order = batches.stored_order() if is_whole else None
        self._records, self._is_loss_next = 0, False
        self._labels = torch.zeros(())
        self._sums = torch.zeros(3, dtype=torch.float64, device=trainer.args.device)
        """The sum of the loss, the number of labels and the number of records."""
        self.steps = 0

    def stand_ins(self) -> dict[str, Callable[..., Any] | None]:
        return {
            "prediction_step": self._prediction_step,
            "compute_loss": self._compute_loss,
            "gather_function": self._gather,
            "compute_metrics": self._metrics and self._compute_metrics,
        }

    def corrected(self, output: Any, loss_key: str) -> Any:
        sums = self._replicas.accelerator.reduce(self._sums * self._replicas.is_leader, "sum")
        loss, labels, records = sums.tolist()
        if loss_key in output.metrics and labels:
            output.metrics[loss_key] = loss / labels
        predictions, label_ids = self._sorted(output.predictions), self._sorted(output.label_ids)
        return output._replace(predictions=predictions, label_ids=label_ids, num_samples=round(records))

    def _prediction_step(self, model: Any, inputs: Inputs, *args: Any, **kwargs: Any) -> Any:
        self.steps += 1
        self._records = inputs.records
        self._labels = count_labels(inputs, shifts_labels(self._trainer)).to(self._sums.device)
        self._sums[2] += inputs.records
        with calling(self._trainer, inputs):
            loss, *results = self._step(model, inputs, *args, **kwargs)
        self._is_loss_next = loss is not None
        if loss is not None and inputs.records:
            self._sums[0] += torch.where(self._labels > 0, loss.to(self._sums) * self._labels, 0)
            self._sums[1] += self._labels
        return loss, *results

    def _compute_loss(self, *args: Any, num_items_in_batch: Any = None, **kwargs: Any) -> Any:
        """The mean loss over this rank's own labels. Trainer would scale it by all ranks' count."""
        trainer = self._trainer
        takes_count = trainer.args.n_gpu <= 1 or trainer.compute_loss_func is not None
        count = self._labels.clamp(min=1) if takes_count and num_items_in_batch is not None else None
        with unscaled(trainer.args):
            return self._loss(*args, num_items_in_batch=count, **kwargs)

    def _gather(self, results: Any) -> Any:
        if self._is_loss_next:  # Trainer gathers the loss first, repeated for its own batch size.
            results, self._is_loss_next = results[:1].repeat(self._records), False
        elif not self._records:  # All results of a padding batch go, whatever their number of rows.
            results = recursively_apply(lambda tensor: tensor[:0] if tensor.ndim else tensor.new_empty(0), results)
        return self._replicas.gather(results, torch.ones(self._records, dtype=torch.bool))

    def _compute_metrics(self, results: EvalPrediction, **kwargs: Any) -> Any:
        if self._order is not None:
            parts = {name: getattr(results, name) for name in ("predictions", "label_ids", "inputs", "losses")}
            results = EvalPrediction(**{name: self._sorted(part) for name, part in parts.items()})
        return self._metrics(results, **kwargs)

    def _sorted(self, results: Any) -> Any:
        if (order := self._order) is None:
            return results
        return recursively_apply(
            lambda array: array[order] if len(array) == len(order) else array,
            results,
            test_type=lambda value: isinstance(value, np.ndarray),
        )
