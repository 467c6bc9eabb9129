"""`Mixup`: blending each image and its label with a neighbour's."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from feedline._errors import DataError
from feedline._ops.operation import BuiltIn, BuiltInOperation, Context, Halves, Target
from feedline._ops.pairs import Pairing, Pairs
from feedline._plan.distributions import symmetric_beta
from feedline._plan.keys import Keys, uniform
from feedline._records.columns import Column, Columns, as_columns, column_of
from feedline.vision import _arguments
from feedline.vision._format import UINT8, Format
from feedline.vision._mixing import WHOLE, mixed_images, stacked_images


@dataclass(frozen=True)
class Mixup(BuiltIn):
    """Mixup and CutMix for each record, with a partner that lies near it in the epoch's order. It goes before `batch`.

    The result depends only on the seed, the epoch and the position, so it is the same on any ranks. The label becomes
    float32 of shape `(classes,)`, which `torch.nn.functional.cross_entropy` takes as it is.

    Args:
        classes: The number of classes.
        alpha: A blend's share is drawn from Beta(alpha, alpha). With 0, no image is blended.
        cutmix: The same for the share of a pasted box. If neither is 0, each is chosen half of the time.
        smoothing: The share of a label that is spread over all classes.
        key: The field that holds the pixels, as `Decode` gives them.
        label: The field that holds a class's number, or a vector of `classes` probabilities.
    """

    classes: int
    alpha: float = 0.8
    cutmix: float = 1.0
    smoothing: float = 0.1
    _: KW_ONLY
    key: str = "image"
    label: str = "label"

    def __post_init__(self) -> None:
        _arguments.whole("classes", self.classes, most=10**7)
        _arguments.number("smoothing", self.smoothing, 0, 1)
        if not _arguments.number("alpha", self.alpha, 0, 1000) + _arguments.number("cutmix", self.cutmix, 0, 1000):
            raise ValueError("With alpha=0 and cutmix=0, Mixup mixes nothing.\nRaise one of them, or leave it out.")
        _arguments.field("key", self.key)
        _arguments.field("label", self.label)

    def _operation(self) -> "MixupOperation":
        return MixupOperation(self)


@dataclass(frozen=True)
class MixupOperation(BuiltInOperation, Pairing):
    public: Mixup
    format: Format = UINT8
    """What the mixed pixels are turned into, if it has taken that over from the `Decode` before it."""

    tag = "Mixup"
    is_random = True

    @property
    def writes(self) -> tuple[str, str]:
        return self.public.key, self.public.label

    def finishing(self, fields: Sequence[str], rest: object) -> Self | None:
        """Mixes bytes and normalises afterwards, which is less work, and lets the mixed bytes go to a GPU."""
        return replace(self, format=rest) if isinstance(rest, Format) and list(fields) == [self.public.key] else None

    def split(self, target: Target) -> Halves | None:
        if target != "tensors" or self.format.name == UINT8.name:
            return None
        return Halves(replace(self, format=UINT8), self.format, self.public.key)

    def apply(self, records: Sequence[Any], context: Context) -> Sequence[Any]:
        assert isinstance(records, Pairs)
        mixup, count = self.public, len(records)
        table = as_columns(records.records, Mapping)
        images = stacked_images(_column(table or records.records, mixup.key, "key", context), context)
        labels = self._labels(_column(table or records.records, mixup.label, "label", context), context)

        height, width = images.shape[2:]
        shares, boxes = self.draw(context.keys()[:count], height, width)
        theirs = (shares / WHOLE + np.prod(boxes[:, 2:] - boxes[:, :2], axis=1) / (height * width)).astype(np.float32)
        targets = context.workspace.empty((count, mixup.classes), np.float32)
        targets[:] = mixup.smoothing / mixup.classes
        for rows, weights in ((np.arange(count), 1 - theirs), (records.partners, theirs)):
            if labels.ndim == 1:
                targets[np.arange(count), labels[rows]] += (1 - mixup.smoothing) * weights
            else:
                targets += (1 - mixup.smoothing) * weights[:, None] * labels[rows]

        mixings = np.column_stack([records.partners, shares, boxes])
        made = {mixup.key: mixed_images(images, mixings, self.format, context.workspace), mixup.label: targets}
        if table is not None:
            return Columns({**table.part(slice(0, count)).columns, **made}, count)
        return [{**records.records[index], **new} for index, new in enumerate(Columns(made, count))]

    def draw(self, keys: Keys, height: int, width: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The partner's share of every pixel, out of `WHOLE`, and the box that is all the partner's. One is empty."""
        alpha, cutmix, draws = self.public.alpha, self.public.cutmix, uniform(keys, 3)
        cuts = draws[:, 0] < (0.5 if alpha and cutmix else bool(cutmix))
        shares = symmetric_beta(keys, np.where(cuts, float(cutmix), alpha))
        sides = (np.sqrt(shares * cuts)[:, None] * (width, height)).astype(np.int64)
        corners = (draws[:, 1:] * (width, height)).astype(np.int64) - sides // 2
        boxes = np.concatenate([corners, corners + sides], axis=1).clip(0, (width, height) * 2)
        return np.rint(shares * ~cuts * WHOLE).astype(np.int64), boxes

    def _labels(self, column: Column, context: Context) -> NDArray[Any]:
        """Classes' numbers, or rows of probabilities."""
        classes = self.public.classes
        is_numbers = isinstance(column, np.ndarray) and column.ndim == 1 and column.dtype.kind in "iu"
        if is_numbers and 0 <= np.min(column) <= np.max(column) < classes:
            return np.asarray(column)
        labels = [_as_array(label) for label in column]
        for index, label in enumerate(labels):
            is_class = label.shape == () and label.dtype.kind in "iu" and 0 <= label < classes
            is_vector = label.shape == (classes,) and label.dtype.kind in "biuf"
            if not (is_class or is_vector) or label.shape != labels[0].shape:
                raise DataError(
                    f"{context.locate(index)}: Mixup({classes}) cannot use the label {repr(label.tolist())[:60]}.\n"
                    f"Make every label a whole number from 0 to {classes - 1} with map(), or correct classes."
                )
        return np.stack(labels).astype(np.float32 if labels[0].ndim else np.int64)


def _as_array(label: Any) -> NDArray[Any]:
    try:
        return np.asarray(label)
    except ValueError:  # Lists of different lengths.
        return np.asarray(label, object)


def _column(records: Sequence[Any], name: str, option: str, context: Context) -> Column:
    def refusal(index: int) -> DataError:
        return DataError(
            f"{context.locate(index)}: Mixup needs a dict with the field {name!r}, and the record has "
            f"{list(records[index]) if isinstance(records[index], Mapping) else 'no fields'}.\n"
            f"Name the field with Mixup({option}=...), or make it with map()."
        )

    return column_of(records, name, refusal, may_be_bare=False)
