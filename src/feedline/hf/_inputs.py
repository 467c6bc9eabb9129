"""From feedline's fields to a model's arguments."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from feedline._errors import DataError
from feedline._ops.fields import FieldOperation
from feedline._text.fields import IGNORED

_MODEL_NAMES = {"image": "pixel_values", "label": "labels", "label_ids": "labels"}
_UNDER_KWARGS = frozenset({"cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k", "shift_labels"})


@dataclass(frozen=True)
class Fields(FieldOperation):
    """Gives fields the model's names and, if `drops`, leaves out those that it does not take."""

    taken: frozenset[str]
    """The model's arguments. Trainer always adds "label" and "label_ids", for its collators to rename."""
    drops: bool
    tag = "Fields"

    def __call__(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        return {new: fields[old] for new, old in self.sources(list(fields)).items()}

    def kept(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        """The fields that are not dropped, under their original names."""
        return {old: fields[old] for old in self.sources(list(fields)).values()}

    def sources(self, names: Sequence[str]) -> dict[str, str]:
        named = {self._renamed(name, names): name for name in names}
        kept = {new: old for new, old in named.items() if new in self.taken or new in _UNDER_KWARGS}
        if self.drops and not kept:
            raise DataError(
                f"The model takes none of the fields {list(names)}.\nGive them the names of its arguments with "
                "rename(), or set remove_unused_columns=False if your collator or loss needs them."
            )
        return kept if self.drops else named

    def _renamed(self, name: str, fields: Sequence[str]) -> str:
        new = _MODEL_NAMES.get(name)
        is_wanted = new in self.taken and new not in fields
        return new if new and is_wanted and (new == "labels" or name not in self.taken) else name


@dataclass(frozen=True)
class WithCollator:
    """A user's `data_collator`, which gets the records without their unused fields, as under Trainer."""

    collator: Callable[[list[Any]], Any]
    fields: Fields

    @property
    def __name__(self) -> str:
        return getattr(self.collator, "__name__", type(self.collator).__name__)

    def __call__(self, records: list[Any]) -> Any:
        if self.fields.drops:
            records = [self.fields.kept(record) if isinstance(record, Mapping) else record for record in records]
        return self.collator(records)


def real_inputs(batch: Any, fields: Fields) -> tuple[dict[str, Any], bool]:
    """The model's arguments without the copies that pad a step, and whether any record is real.

    If none is, the copies stay: every rank must run the model, or the others would wait for it.
    """
    if not isinstance(batch, Mapping):
        raise DataError(f"Trainer needs dicts, and this batch is a {type(batch).__name__}.\nMake them with map().")
    valid = batch.get("valid")
    inputs = fields({name: _as_float32(value) for name, value in batch.items() if name not in ("valid", "loss_weight")})
    if valid is None or valid.all() or not valid.any():
        return inputs, valid is None or bool(valid.any())
    return {name: _rows(name, value, valid) for name, value in inputs.items()}, True


def count_labels(inputs: Mapping[str, Any], records: int, shifted: bool) -> torch.Tensor:
    """The number that the model's mean loss divides by: the labels that are not ignored, or else the records."""
    labels = inputs.get("shift_labels", inputs.get("labels"))
    if not isinstance(labels, torch.Tensor):
        return torch.tensor(records)
    return (
        (labels[..., 1:] if shifted and labels.ndim > 1 and "shift_labels" not in inputs else labels).ne(IGNORED).sum()
    )


def without_labels(inputs: dict[str, Any]) -> dict[str, Any]:
    names = [name for name in ("labels", "shift_labels") if isinstance(inputs.get(name), torch.Tensor)]
    return inputs | {name: torch.full_like(inputs[name], IGNORED) for name in names}


def _as_float32(value: Any) -> Any:
    return value.float() if isinstance(value, torch.Tensor) and value.dtype == torch.float64 else value


def _rows(name: str, value: Any, valid: torch.Tensor) -> Any:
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
