"""The Trainer that takes feedline's data."""

from collections.abc import Iterator
from contextlib import ExitStack, nullcontext
from itertools import islice
from typing import TYPE_CHECKING, Any

import torch
import transformers

from feedline._loader.loader import Loader, runner_of
from feedline._loader.skipping import copied_by_trainer
from feedline.hf._batches import Batches
from feedline.hf._evaluation import Evaluation
from feedline.hf._inputs import Inputs, calling, count_labels, countable
from feedline.hf._loaders import batches_for, is_batched_by_user, is_ours
from feedline.hf._loss import scales_itself, shifts_labels, unscaled
from feedline.hf._mixed_labels import with_cross_entropy
from feedline.hf._private import CheckpointHooks, still_trainable
from feedline.hf._releases import declared_scaling, parallel_size, resuming_through
from feedline.torch._accelerator import patch_attribute

if TYPE_CHECKING:
    _Base = transformers.Trainer
else:
    _Base = object

_SKIP = "train_dataloader.skip()"


class TrainerMixin(CheckpointHooks, _Base):  # type: ignore[misc,valid-type]
    """Lets a `Trainer` take a feedline dataset, stream or loader wherever it takes a dataset. List it first:

        class Seq2SeqTrainer(feedline.hf.TrainerMixin, transformers.Seq2SeqTrainer): ...

    Other data is handled as before.
    """

    _feedline_records: Any = 0
    """The records trained on in this call of `train`, over all ranks."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if transformers.Trainer in cls.__mro__[: cls.__mro__.index(TrainerMixin)]:
            raise TypeError(
                f"{cls.__name__} lists TrainerMixin after the Trainer, where it does nothing.\nList it first."
            )

    def get_train_dataloader(self) -> Any:
        if not is_ours(self.train_dataset):
            return super().get_train_dataloader()
        return self._feedline_batches_for(self.train_dataset, training=True)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        data = self.eval_dataset if eval_dataset is None else eval_dataset
        data = self.eval_dataset[data] if isinstance(data, str) else data
        return self._feedline_batches_for(data) if is_ours(data) else super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if not is_ours(test_dataset):
            return super().get_test_dataloader(test_dataset)
        return self._feedline_batches_for(test_dataset)

    def _feedline_batches_for(self, data: Any, training: bool = False) -> Batches:
        return batches_for(self, data, training)

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if not isinstance(dataloader, Batches):
            return super().get_resumed_dataloader(dataloader, num_batches)
        if dataloader.planned is None:  # A loader has its position from the checkpoint already.
            dataloader.skipped = num_batches
        return dataloader

    def num_examples(self, dataloader: Any) -> Any:
        if not isinstance(dataloader, Batches):
            return super().num_examples(dataloader)
        if dataloader.planned is None:
            return len(dataloader) * self.args.per_device_train_batch_size * dataloader.replicas.shard.count
        return dataloader.records()

    def set_initial_training_values(self, args: Any, dataloader: Any, *more: Any, **options: Any) -> Any:
        if self._feedline_batches is not None:  # `auto_find_batch_size` tries again.
            self._feedline_batches.close()
            if args.auto_find_batch_size and is_batched_by_user(self.train_dataset):
                raise ValueError(
                    "Training ran out of memory, and auto_find_batch_size cannot shrink data that is already batched.\n"
                    "Use smaller batches or more gradient_accumulation_steps, or leave the data unbatched."
                )
        self._feedline_batches = dataloader if isinstance(dataloader, Batches) else None
        self._feedline_records = 0
        return super().set_initial_training_values(args, dataloader, *more, **options)

    def get_total_train_batch_size(self, args: Any) -> Any:
        batches = self._feedline_batches
        if batches is None or batches.planned is None:
            return super().get_total_train_batch_size(args)
        return runner_of(batches.planned).schedule().steps.usual_size

    def train(self, *args: Any, **kwargs: Any) -> Any:
        self._feedline_batches = None
        data = self.train_dataset
        guard = copied_by_trainer(runner_of(data), _SKIP) if isinstance(data, Loader) else nullcontext()
        try:
            with guard, resuming_through(self.get_resumed_dataloader, Batches):
                return super().train(*args, **kwargs)
        finally:
            if self._feedline_batches is not None:
                self._feedline_batches.close()

    def get_batch_samples(self, epoch_iterator: Iterator[Any], num_batches: int, device: torch.device) -> Any:
        """Also works out each micro-batch's share of the step."""
        if self._feedline_batches is None:
            return super().get_batch_samples(epoch_iterator, num_batches, device)
        samples: list[Inputs] = list(islice(epoch_iterator, num_batches))
        _, items = super().get_batch_samples(map(countable, samples), num_batches, device)
        if not samples:
            return samples, items
        shifted = shifts_labels(self)
        labels = [count_labels(inputs, shifted).to(device) * bool(inputs.records) for inputs in samples]
        ours = torch.stack(
            [torch.stack(labels).sum(), torch.tensor(sum(inputs.records for inputs in samples), device=device)]
        )
        replicas = self._feedline_batches.replicas
        total, records = self.accelerator.reduce(ours * replicas.is_leader, "sum")
        self._feedline_records += records
        if items is not None and scales_itself(self):
            for inputs in samples:
                inputs.weight = float(inputs.records > 0)
            return samples, items.clamp(min=1)  # A rank that counts alone may have nothing but padding.
        if self.args.n_gpu > 1:  # DataParallel cuts a micro-batch into parts whose counts are unknown.
            items = None
        is_divided = items is None or declared_scaling(self) is not None
        for inputs, count in zip(samples, labels, strict=True):
            inputs.weight = count * replicas.shard.count * (len(samples) if is_divided else 1) / total.clamp(min=1)
            inputs.divisor = None if items is None else count.clamp(min=1) / parallel_size(self, "cp")
        return samples, items

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None, **kwargs: Any) -> Any:
        if not isinstance(inputs, Inputs):
            return super().training_step(model, inputs, num_items_in_batch, **kwargs)
        compute_loss, is_mean = self.compute_loss, inputs.divisor is not None

        def weighted_loss(*args: Any, **options: Any) -> Any:
            with with_cross_entropy(self) if inputs.is_mixed else nullcontext():
                return compute_loss(*args, **options) * inputs.weight

        # A patch also wraps a subclass's `compute_loss`, which an override here would not.
        weighted = patch_attribute(self, "compute_loss", weighted_loss)
        with calling(self, inputs), weighted, unscaled(self.args) if is_mean else nullcontext():
            return super().training_step(model, inputs, inputs.divisor if is_mean else num_items_in_batch, **kwargs)

    def evaluation_loop(
        self,
        dataloader: Any,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> Any:
        arguments = dataloader, description, prediction_loss_only, ignore_keys, metric_key_prefix
        if not isinstance(dataloader, Batches):
            return super().evaluation_loop(*arguments)
        evaluation = Evaluation(self, dataloader)
        with ExitStack() as stack, still_trainable(self):
            stack.callback(dataloader.close)
            for name, function in evaluation.stand_ins().items():
                stack.enter_context(patch_attribute(self, name, function))
            output = super().evaluation_loop(*arguments)
        self._feedline_evaluated = metric_key_prefix, evaluation.steps
        return evaluation.corrected(output, f"{metric_key_prefix}_loss")

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        output = super().predict(*args, **kwargs)
        self._feedline_correct_rates(output.metrics)
        return output

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        self._feedline_correct_rates(logs)
        super().log(logs, *args, **kwargs)

    def _feedline_correct_rates(self, metrics: dict[str, float]) -> None:
        """Recomputes the rates a second from what was delivered. Trainer computes them from its own batch size."""
        if self._feedline_batches is not None and metrics.get("train_runtime"):
            metrics["train_samples_per_second"] = round(int(self._feedline_records) / metrics["train_runtime"], 3)
        prefix, steps = vars(self).get("_feedline_evaluated", ("", 0))
        if seconds := metrics.get(f"{prefix}_runtime"):
            metrics[f"{prefix}_steps_per_second"] = round(steps / seconds, 3)
            del self._feedline_evaluated


class Trainer(TrainerMixin, transformers.Trainer):  # type: ignore[misc]
    """`transformers.Trainer`, which also takes a feedline dataset, stream or loader wherever it takes a dataset."""
