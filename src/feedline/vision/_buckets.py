"""`Decode` with a list of sizes: each image takes the size that is nearest its aspect."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedline._ops.operation import Context, Halves, Operation, Target
from feedline._plan.keys import Ids
from feedline._plan.order import by_value
from feedline._records.columns import Column, Columns
from feedline._records.needs import Needs
from feedline.vision._faults import BadImage
from feedline.vision._geometry import Framing
from feedline.vision._inputs import Input
from feedline.vision._operation import DecodeOperation
from feedline.vision._pixels import narrowed

BUCKET = "bucket"


@dataclass(frozen=True)
class BucketedDecode(DecodeOperation):
    framings: tuple[Framing, ...] = ()
    """One for each size. It takes the place of the view's own."""

    @property
    def writes(self) -> tuple[str, ...]:
        return (*super().writes, BUCKET)

    def writing_only(self, field: str) -> Operation:
        return FindBucket(self) if field == BUCKET else self

    def split(self, target: Target) -> Halves | None:
        if target == "dali":
            raise ValueError(
                "feedline.dali.Loader cannot do Decode with a list of sizes.\nUse feedline.torch.Loader, or one size."
            )
        return super().split(target)

    def buckets(self, images: Sequence[Input], context: Context) -> Ids:
        """The index of each image's size. Nearest is by the ratio of the two aspects, and a tie goes to the first."""
        from feedline.vision._header import upright_size

        sizes = np.empty((len(images), 2))
        for index, image in enumerate(images):
            context.workspace.beat()
            try:
                sizes[index] = upright_size(image, self.settings.exif, self.settings.max_pixels)
            except BadImage as fault:
                raise fault.at(context.locate(index), image) from None
        # The products are exact and the quotient is correctly rounded, so every machine agrees. A logarithm might not.
        wide = sizes[:, :1] * [framing.height for framing in self.framings]
        tall = sizes[:, 1:] * [framing.width for framing in self.framings]
        return np.asarray((np.maximum(wide, tall) / np.minimum(wide, tall)).argmin(axis=1), np.int64)

    def made(self, images: Sequence[Input], column: Callable[[str], Column], context: Context) -> dict[str, Column]:
        buckets = self.buckets(images, context)
        if len(groups := list(by_value(buckets))) == 1:  # As after `group_by=`: the pixels go straight into the batch.
            return self._at_size(groups[0][0]).made(images, column, context) | {BUCKET: buckets}
        made = {name: list[Any]([None] * len(images)) for name in super().writes}
        for bucket, indexes in groups:
            rows = indexes.tolist()
            theirs = {name: _rows(column(name), rows) for name in self.annotations.fields}
            part = self._at_size(bucket).made(_rows(images, rows), theirs.__getitem__, narrowed(context, rows))
            for name, values in part.items():
                for row, value in zip(rows, values, strict=True):
                    made[name][row] = value
        return {**made, BUCKET: buckets}

    def _at_size(self, bucket: int) -> DecodeOperation:
        settings = self.settings._replace(views=(replace(self.settings.views[0], framing=self.framings[bucket]),))
        return DecodeOperation(self.public, self.key, settings, self.annotations, self.root, self.options)


@dataclass(frozen=True)
class FindBucket(Operation):
    """Gives records with "bucket" alone, from their images' headers. No crop, flip or augmentation changes its key."""

    decode: BucketedDecode
    tag = "FindBucket"
    name = "Decode"

    @property
    def identity(self) -> object:
        decode = self.decode
        sizes, root = [[each.height, each.width] for each in decode.framings], decode.root and decode.root.identity
        return [self.tag, decode.key, sizes, decode.settings.exif, decode.settings.max_pixels, root]

    @property
    def left_out(self) -> str | None:
        return self.decode.left_out

    def needs(self, after: Needs) -> Needs:
        return Needs(frozenset([self.decode.key]))

    def apply(self, records: Sequence[Any], context: Context) -> Sequence[Any]:
        return Columns({BUCKET: self.decode.buckets(self.decode.images(records, context), context)}, len(records))


def _rows(column: Column, rows: list[int]) -> list[Any]:
    return [column[row] for row in rows]
