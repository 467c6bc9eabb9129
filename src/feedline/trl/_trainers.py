"""TRL's trainers, taking feedline's data."""

import inspect
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

import torch
import trl

from feedline._text.finetuning import Uncollated
from feedline._text.roles import IGNORED
from feedline.hf import TrainerMixin
from feedline.hf._batches import Batches
from feedline.hf._inputs import Inputs
from feedline.hf._loaders import batches_for, is_ours
from feedline.hf._loss import scales_itself
from feedline.torch._accelerator import patch_attribute
from feedline.trl._data import Given, Prepared, refuse
from feedline.trl._metrics import pooled_metrics
from feedline.trl._private import PreparationHooks
from feedline.trl._recipes import preferences, supervised


class _TRLMixin(PreparationHooks, TrainerMixin):
    _feedline_base: ClassVar[type]
    _feedline_inputs: Inputs | None = None
    """The micro-batch in progress, if it is feedline's. Trainer hands `compute_loss` a copy without its counts."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        options = inspect.signature(self._feedline_base).bind(*args, **kwargs).arguments
        self._feedline_formatting_func = options.get("formatting_func")
        self._feedline_prepared: WeakKeyDictionary[Any, dict[bool, tuple[Any, Prepared]]] = WeakKeyDictionary()
        train = Given(options["train_dataset"]) if is_ours(options.get("train_dataset")) else None
        super().__init__(**options | ({"train_dataset": train.stand_in()} if train else {}))
        # Preparing reads one record and plans the rest. Doing it now refuses bad options before any training.
        if train:
            self.train_dataset = train.data
            self._feedline_prepared[train.data] = {True: (self.data_collator, self._feedline_prepare(train, True))}
        for data in self.eval_dataset.values() if isinstance(self.eval_dataset, dict) else [self.eval_dataset]:
            if is_ours(data):
                self._feedline_prepared_for(data, training=False)

    def compute_loss(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if (ours := self._feedline_inputs) is None:
            return super().compute_loss(model, inputs, *args, **kwargs)
        with pooled_metrics(self, inputs, ours.records, self._feedline_token_counts(inputs)):
            return super().compute_loss(model, inputs, *args, **kwargs)

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None, **kwargs: Any) -> Any:
        with patch_attribute(self, "_feedline_inputs", inputs if isinstance(inputs, Inputs) else None):
            return super().training_step(model, inputs, num_items_in_batch, **kwargs)

    def prediction_step(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        with patch_attribute(self, "_feedline_inputs", inputs if isinstance(inputs, Inputs) else None):
            return super().prediction_step(model, inputs, *args, **kwargs)

    def _feedline_prepare(self, given: Given, training: bool) -> Prepared:
        raise NotImplementedError

    def _feedline_token_counts(self, inputs: Any) -> dict[str, torch.Tensor]:
        """For each of TRL's metrics that is a mean over tokens, how many of them the micro-batch has."""
        raise NotImplementedError

    def _feedline_prepared_for(self, data: Any, training: bool) -> Prepared:
        """Kept for the next evaluation, since filtering and packing take a pass over the data."""
        known = self._feedline_prepared.setdefault(data, {})
        if training not in known or known[training][0] is not self.data_collator:  # Scripts do replace the collator.
            known[training] = self.data_collator, self._feedline_prepare(Given(data), training)
        return known[training][1]

    def _feedline_batches_for(self, data: Any, training: bool = False) -> Batches:
        prepared, args = self._feedline_prepared_for(data, training), self.args
        with patch_attribute(args, "dataloader_num_workers", args.dataloader_num_workers or args.dataset_num_proc):
            batches = batches_for(self, prepared.data, training, collate=Uncollated())
        if prepared.collate is None:
            batches.fields = replace(batches.fields, drops=False)  # TRL lists the fields of records, not of batches.
        else:
            batches.inputs_of = partial(_inputs_of, prepared)  # type: ignore[method-assign]
        return batches


def _inputs_of(prepared: Prepared, batch: Any) -> Inputs:
    arguments, records = prepared.collated(batch)
    inputs = Inputs(arguments)
    inputs.records = records
    return inputs


class SFTTrainer(_TRLMixin, trl.SFTTrainer):  # type: ignore[misc]
    """`trl.SFTTrainer`, which also takes a feedline dataset, stream or loader wherever it takes a dataset."""

    _feedline_base = trl.SFTTrainer
    _feedline_mean_weight: Any = 1.0
    """The mean of the weights of this step's real micro-batches, over all ranks."""

    def get_batch_samples(self, *args: Any, **kwargs: Any) -> Any:
        samples, items = super().get_batch_samples(*args, **kwargs)
        if self.aux_loss_enabled and samples and isinstance(samples[0], Inputs):
            ours = [sum(float(inputs.weight) for inputs in samples), sum(bool(inputs.weight) for inputs in samples)]
            total, count = self.accelerator.reduce(torch.tensor(ours, device=self.args.device), "sum").tolist()
            self._feedline_mean_weight = total / max(count, 1)
        return samples, items

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None, **kwargs: Any) -> Any:
        """Gives each real micro-batch's auxiliary loss an equal share of the step, as TRL does.

        The mixin weighs a micro-batch's whole loss by its labels, and that weight divides by the accumulation already.
        """
        with ExitStack() as stack:
            if self.aux_loss_enabled and isinstance(inputs, Inputs) and inputs.weight and not scales_itself(self):
                factor = self._feedline_mean_weight / float(inputs.weight)
                if num_items_in_batch is not None:  # Then TRL divides by the accumulation too.
                    factor *= self.current_gradient_accumulation_steps
                stack.enter_context(patch_attribute(self, "router_aux_loss_coef", self.router_aux_loss_coef * factor))
            return super().training_step(model, inputs, num_items_in_batch, **kwargs)

    def _feedline_prepare(self, given: Given, training: bool) -> Prepared:
        return supervised(self, given, self._feedline_formatting_func, training)

    def _feedline_token_counts(self, inputs: Any) -> dict[str, torch.Tensor]:
        _require(inputs, "shift_labels" if "shift_labels" in inputs else "labels")
        labels = inputs["shift_labels"] if "shift_labels" in inputs else inputs["labels"][:, 1:]
        return dict.fromkeys(("entropy", "mean_token_accuracy"), labels.ne(IGNORED).sum())


class DPOTrainer(_TRLMixin, trl.DPOTrainer):  # type: ignore[misc]
    """`trl.DPOTrainer`, which also takes a feedline dataset, stream or loader wherever it takes a dataset."""

    _feedline_base = trl.DPOTrainer

    def _feedline_check(self, args: Any) -> None:
        remedy = "Set it to False. The reference model then runs in each step, with the same results."
        refuse("feedline's data", remedy, precompute_ref_log_probs=args.precompute_ref_log_probs)
        refuse("pairs", "Set it to False: TRL pads them in any case.", padding_free=args.padding_free)

    def _feedline_prepare(self, given: Given, training: bool) -> Prepared:
        self._feedline_check(self.args)
        return preferences(self, given)

    def _feedline_token_counts(self, inputs: Any) -> dict[str, torch.Tensor]:
        _require(inputs, "attention_mask", "completion_mask")
        chosen, rejected = (half.sum() for half in inputs["completion_mask"][:, 1:].chunk(2))
        logits = {"logits/chosen": chosen, "logits/rejected": rejected}
        return logits | {"entropy": chosen + rejected, "mean_token_accuracy": chosen}


def _require(inputs: Any, *names: str) -> None:
    if missing := [name for name in names if name not in inputs]:
        raise ValueError(
            f"TRL needs {missing} in a batch, and this one has {list(inputs)}.\nHave your collator add them."
        )
