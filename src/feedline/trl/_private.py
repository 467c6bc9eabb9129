"""Every use of the private names of TRL's trainers."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import datasets

from feedline.hf._loaders import is_ours
from feedline.torch._accelerator import patch_attribute

Metrics = dict[str, list[float]]


class StandIn(datasets.Dataset):  # type: ignore[misc]
    """What TRL's constructor is given in place of feedline's training data, whose type it would refuse."""


class PreparationHooks:
    """Keeps TRL from mapping or inspecting feedline's data as a Hugging Face dataset."""

    def _feedline_check(self, args: Any) -> None:
        """Refuses the options that no feedline data can honour."""

    def _prepare_dataset(self, dataset: Any, processing_class: Any, args: Any, *others: Any) -> Any:
        if not (is_ours(dataset) or isinstance(dataset, StandIn)):
            return super()._prepare_dataset(dataset, processing_class, args, *others)  # type: ignore[misc]
        self._feedline_check(args)
        return dataset

    def _reject_skip_prepare_without_labels(self, named: dict[str, Any], collator: Any) -> None:
        theirs = {name: data for name, data in named.items() if not is_ours(data)}
        super()._reject_skip_prepare_without_labels(theirs, collator)  # type: ignore[misc]


def unlogged_metrics(trainer: Any) -> Metrics:
    """The values that TRL's next `log` averages and clears."""
    return trainer._metrics["train" if trainer.model.training else "eval"]  # type: ignore[no-any-return]


@contextmanager
def metrics_set_aside(trainer: Any) -> Iterator[Metrics]:
    """Yields the metrics that TRL records in the block, which it neither logs nor adds to its count of tokens."""
    aside: Metrics = defaultdict(list)
    with (
        patch_attribute(trainer, "_metrics", {"train": aside, "eval": aside}),
        patch_attribute(trainer, "_total_train_tokens", 0),
    ):
        yield aside


def count_tokens(trainer: Any, count: int) -> None:
    trainer._total_train_tokens += count
    unlogged_metrics(trainer)["num_tokens"] = [trainer._total_train_tokens]
