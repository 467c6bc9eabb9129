"""`Views`: several outputs from one decode."""

from dataclasses import replace
from typing import cast

from feedline._ops.operation import operation_of
from feedline._ops.record_map import RecordMap
from feedline.vision._buckets import BucketedDecode
from feedline.vision._decode import Decode
from feedline.vision._operation import DecodeOperation

_SHARED = ("key", "exif", "dct_scaling", "max_pixels", "root", "masks", "boxes", "per_box", "mask_padding")


class Views(RecordMap):
    """Makes several views of each image from one decode, each with its own crop, flip and augmentations.

    The field becomes a tuple with an array for each `Decode`, and so does the batch's. So do masks and boxes.
    """

    def __init__(self, *decodes: Decode) -> None:
        if not decodes or not all(isinstance(each, Decode) for each in decodes):
            raise TypeError(f"Views takes one Decode for each view, as in Views(large, *[small] * 8), not {decodes!r}.")
        if any(isinstance(operation_of(each), BucketedDecode) for each in decodes):
            raise ValueError("Views cannot take a Decode with a list of sizes.\nGive each view one size.")
        for name in _SHARED:
            if len(values := {getattr(each, name): None for each in decodes}) > 1:
                raise ValueError(
                    f"Views decodes each image once, so its views cannot differ in {name}: {list(values)}.\n"
                    "Give them all the same."
                )
        self._decodes = decodes

    def __repr__(self) -> str:
        return f"{type(self).__qualname__}({', '.join(map(repr, self._decodes))})"

    def _operation(self) -> DecodeOperation:
        parts = [cast(DecodeOperation, operation_of(each)) for each in self._decodes]
        settings = parts[0].settings._replace(views=tuple(part.settings.views[0] for part in parts))
        options = f"Views({', '.join(part.options for part in parts)})"
        return replace(parts[0], public=self, settings=settings, options=options, gives_tuples=True)
