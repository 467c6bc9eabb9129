"""The fields of a record that follow its image: which they are, and each one's value for each view."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from feedline._log import warn
from feedline.vision._boxes import framed_boxes, kept_rows, read_boxes
from feedline.vision._faults import BadImage
from feedline.vision._geometry import Framing, Placement, Stored
from feedline.vision._masks import framed_mask, mask_input, read_mask


@dataclass(frozen=True)
class Annotations:
    masks: tuple[str, ...] = ()
    boxes: str | None = None
    per_box: tuple[str, ...] = ()
    mask_padding: int = 255

    @property
    def fields(self) -> list[str]:
        return list(dict.fromkeys([*self.masks, *([] if self.boxes is None else [self.boxes]), *self.per_box]))

    def warn_of_others(self, listed: Sequence[str], is_random: bool) -> None:
        """`listed` are the records' fields with a row for each thing, as `coco` gives them.

        Boxes may stay in the stored image's pixels for an evaluation, so without `boxes` only a random crop warns.
        """
        others = [name for name in listed if name not in self.fields]
        if self.boxes in listed and others:
            warn(
                f"Decode drops the boxes that leave its crop, and not their rows in {others[0]!r}, so they no longer "
                f"match.\nPass per_box={[*self.per_box, *others]}."
            )
        elif is_random and "boxes" in others:
            warn(
                "The records' boxes do not follow Decode's random crop or flip.\n"
                'Pass boxes="boxes" and per_box=["labels"], or drop them with select().'
            )

    def follow(
        self, record: Mapping[str, Any], stored: Stored, frames: Sequence[tuple[Framing, Placement]], max_pixels: int
    ) -> list[dict[str, Any]]:
        """The record's `fields` in each frame. Raises `BadImage`."""
        views = [dict(record) for _ in frames]
        for name in self.masks:
            with _blaming(f"the mask {name!r}", record[name]):
                mask = read_mask(record[name], max_pixels, is_stack=name in self.per_box)
                for view, frame in zip(views, frames, strict=True):
                    view[name] = framed_mask(mask, stored, *frame, 0 if name in self.per_box else self.mask_padding)
        if self.boxes is not None:
            with _blaming(f"the boxes in {self.boxes!r}"):
                boxes = read_boxes(record[self.boxes], stored)
            for view, frame in zip(views, frames, strict=True):
                view[self.boxes], is_kept = framed_boxes(boxes, *frame)
                for name in self.per_box:
                    with _blaming(f"the field {name!r}"):
                        view[name] = kept_rows(view[name], is_kept)
        return views


def named_mask_input(name: str, value: object) -> Any:
    with _blaming(f"the mask {name!r}"):
        return mask_input(value)


@contextmanager
def _blaming(what: str, file: object = None) -> Iterator[None]:
    try:
        yield
    except BadImage as fault:
        cause, remedy = fault.args
        raise BadImage(f"{fault.naming(what, file)} cannot be used: {cause}", remedy) from None
