"""From a batch to a call of the model."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from feedline._errors import DataError
from feedline._log import warn
from feedline._text.model_inputs import SUSPECT, Fields, explained
from feedline._text.pad import is_packed
from feedline._text.roles import IGNORED
from feedline.torch._accelerator import patch_attribute

_OURS = ("valid", "loss_weight", SUSPECT)


class Inputs(dict[str, Any]):
    """A model's arguments."""

    records = 0
    """The real records. 0 means that the whole micro-batch is padding."""
    suspect: str | None = None
    """The error to raise if the model fails on a null or a text among them."""
    divisor: torch.Tensor | None = None
    """In training, the `num_items_in_batch` that makes the loss a mean over this micro-batch's labels."""
    weight: torch.Tensor | float = 1.0
    """In training, the factor for this micro-batch's loss."""
    is_mixed = False
    """Whether a row of `labels` is the probabilities of one label, from `Mixup`."""


def real_inputs(batch: Any, fields: Fields, records: int) -> Inputs:
    """The model's arguments without the copies that pad a step.

    If no record is real, the copies stay: every rank must run the model, or the others would wait for it.
    """
    if not isinstance(batch, Mapping):
        raise DataError(f"Trainer needs dicts, and this batch is a {type(batch).__name__}.\nMake them with map().")
    inputs = Inputs(fields({name: _as_float32(value) for name, value in batch.items() if name not in _OURS}))
    inputs.suspect = batch.get(SUSPECT) or fields.suspect(inputs, "row {} of the batch".format)
    inputs.records = records
    if (valid := batch.get("valid")) is not None and not valid.all():
        inputs.records = int(valid.sum())
        inputs.update({name: _rows(name, value, valid) for name, value in inputs.items() if inputs.records})
    return inputs


def warn_if_documents_mix(batch: Any, inputs: Inputs) -> bool:
    """transformers keeps packed documents apart only if it gets `position_ids` and no attention mask.

    Returns whether the batch could show that: it cannot if each of its rows lies within one document.
    """
    positions, mask = batch.get("position_ids") if isinstance(batch, Mapping) else None, inputs.get("attention_mask")
    if not isinstance(positions, torch.Tensor) or not is_packed(positions, mask):
        return False
    if "position_ids" not in inputs:
        warn(
            "The model's forward has no position_ids argument, so the documents in a packed row attend to each other.\n"
            "Use batch_by_tokens() in place of pack(), or set remove_unused_columns=False if it takes them as **kwargs."
        )
    elif mask is not None:
        warn(
            "These packed rows have an attention_mask, under which their documents attend to each other.\n"
            "Leave out the collator or function that adds it: packed rows need no collator."
        )
    return True


@contextmanager
def calling(trainer: Any, inputs: Inputs) -> Iterator[None]:
    """For a call of the model. Turns the KV cache off for packed rows, whose positions are otherwise ignored."""
    with ExitStack() as stack, explained(lambda: inputs.suspect):
        if "position_ids" in inputs and "attention_mask" not in inputs:
            configs = [vars(module).get("config") for module in trainer.model.modules()]
            for config in configs:
                if getattr(config, "use_cache", False) is True:
                    stack.enter_context(patch_attribute(config, "use_cache", False))
            if any("flash" in str(getattr(config, "_attn_implementation", "")) for config in configs):
                _add_document_bounds(trainer, inputs)
        yield


def _add_document_bounds(trainer: Any, inputs: Inputs) -> None:
    """Flash attention finds documents by their positions only in a batch of one row. For more it needs their bounds."""
    positions = inputs["position_ids"]
    if "cu_seq_lens_q" in inputs or not is_packed(positions, None) or len(positions) == 1:
        return
    if trainer.args.n_gpu > 1 or inspect.getfullargspec(inspect.unwrap(trainer.model.forward)).varkw is None:
        warn(
            "Flash attention needs the bounds of packed documents, which cannot pass through DataParallel or a forward "
            'without **kwargs, so they attend to each other.\nUse attn_implementation="sdpa", or one row a batch.'
        )
        return
    is_first = positions == 0
    is_first[:, 0] = True
    bounds = torch.nn.functional.pad(is_first.flatten(), (0, 1), value=True).nonzero()[:, 0].int()
    longest = int(bounds.diff().max())
    inputs.update(cu_seq_lens_q=bounds, cu_seq_lens_k=bounds, max_length_q=longest, max_length_k=longest)


def count_labels(inputs: Inputs, shifted: bool) -> torch.Tensor:
    """The number that the model's mean loss divides by: the labels that are not ignored, or else the records."""
    labels = inputs.get("shift_labels", inputs.get("labels"))
    if not isinstance(labels, torch.Tensor) or inputs.is_mixed:
        return torch.tensor(inputs.records)
    return (
        (labels[..., 1:] if shifted and labels.ndim > 1 and "shift_labels" not in inputs else labels).ne(IGNORED).sum()
    )


def countable(inputs: Inputs) -> dict[str, Any]:
    """The inputs from which Trainer counts labels: padding has none that count.

    Labels that are no tensor become one, or this rank would skip the collective that the others wait in.
    """
    labels = {name: inputs[name] for name in ("labels", "shift_labels") if name in inputs}
    if inputs.is_mixed:
        labels["labels"] = inputs["labels"][:, 0]
    if inputs.suspect:
        labels = {name: value if torch.is_tensor(value) else torch.zeros(len(value)) for name, value in labels.items()}
    if not inputs.records:
        labels = {name: torch.full_like(value, IGNORED) for name, value in labels.items() if torch.is_tensor(value)}
    return inputs | labels


def _as_float32(value: Any) -> Any:
    return value.float() if isinstance(value, torch.Tensor) and value.dtype == torch.float64 else value


def _rows(name: str, value: Any, valid: torch.Tensor) -> Any:
    if type(value) is tuple and all(_has_rows(part, len(valid)) for part in value):  # As from `Views`.
        return tuple(_rows(name, part, valid) for part in value)
    if isinstance(value, list) and len(value) == len(valid):
        return [item for item, is_real in zip(value, valid.tolist(), strict=True) if is_real]
    if not getattr(value, "ndim", 0):
        return value
    if len(value) != len(valid):
        raise DataError(
            f"The batch's {name!r} does not have one row a record, so the copies that pad this step cannot be taken "
            'out.\nBatch the data yourself, with last="keep" or last="drop".'
        )
    return value[valid.to(value.device)]


def _has_rows(value: Any, count: int) -> bool:
    return (isinstance(value, list) or getattr(value, "ndim", 0) > 0) and len(value) == count
