"""The pixels of `Mixup`, on every back end."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline._errors import DataError
from feedline._ops.operation import Context
from feedline._records.columns import Column
from feedline._workers.workspace import Workspace
from feedline.vision._backend import backend
from feedline.vision._format import Format

_DTYPES = r"uint8|b?float\d+"
_SHARE_BITS = 8
WHOLE = 1 << _SHARE_BITS


def stacked_images(column: Column, context: Context) -> NDArray[Any]:
    """The records' images as one array, shaped (records, channels, height, width)."""
    first = None
    for index, image in enumerate(column[:1] if isinstance(column, np.ndarray) else column):
        pixels = np.asarray(image) if hasattr(image, "shape") else None
        found = f"a {type(image).__name__}" if pixels is None else f"{pixels.dtype} of shape {pixels.shape}"
        if pixels is None or pixels.ndim != 3 or len(pixels) > 4 or not re.fullmatch(_DTYPES, pixels.dtype.name):
            raise DataError(
                f"{context.locate(index)}: Mixup needs uint8 or float pixels shaped (3, H, W), and this is {found}.\n"
                "Put it after a Decode. It takes no Views."
            )
        if (first := first or found) != found:
            raise DataError(
                f"{context.locate(index)}: Mixup needs images of one shape and type, not {found} beside {first}.\n"
                'Put it after a Decode that has a crop. With a list of sizes, add group_by="bucket" to batch().'
            )
    return np.ascontiguousarray(column) if isinstance(column, np.ndarray) else np.stack(list(map(np.asarray, column)))


def mixed_images(
    images: NDArray[Any], mixings: NDArray[np.int64], format: Format, workspace: Workspace
) -> NDArray[Any]:
    """Mixes the first images with their partners. Bytes are then turned into `format`, and floats keep their type.

    A row of `mixings` is the partner's index, its share out of `WHOLE`, and the left, top, right and bottom of a box.
    """
    is_bytes = images.dtype == np.uint8
    out = workspace.empty((len(mixings), *images.shape[1:]), format.dtype if is_bytes else images.dtype)
    if is_bytes and images.shape[1] == 3 and backend() != "pillow":
        from feedline.vision._native import mix

        mix(images, mixings, format, out.view(np.uint8), avx2=backend() == "avx2")
        return out
    for index, (partner, share, left, top, right, bottom) in enumerate(mixings.tolist()):
        own, theirs = images[[index, partner]].astype(np.uint16 if is_bytes else np.float32)
        pixels = own * (WHOLE - share) + theirs * share
        pixels = (pixels + WHOLE // 2) >> _SHARE_BITS if is_bytes else pixels / WHOLE
        pixels[:, top:bottom, left:right] = theirs[:, top:bottom, left:right]
        out[index] = format.convert(pixels.astype(np.uint8)) if is_bytes else pixels
    return out
