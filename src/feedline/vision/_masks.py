"""Masks: pictures of labels, which follow an image's crop and keep their values."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.vision._faults import BadImage
from feedline.vision._geometry import Framing, Placement, Stored
from feedline.vision._inputs import as_input

_REMEDY = "Make it an (H, W) array of labels with map()"


def mask_input(value: object) -> Any:
    """A record's mask in a form that `read_mask` takes."""
    if _is_array(value):
        return value
    try:
        return as_input(value)
    except BadImage:
        found = f"has shape {value.shape}" if hasattr(value, "shape") else f"is {type(value).__name__}"
        raise BadImage(f"it {found}, not an array, a file or a PIL image of labels", _REMEDY) from None


def _is_array(value: object) -> bool:
    """Whether a record's mask is pixels already, and not a file or a PIL image."""
    return isinstance(value, list) or getattr(value, "ndim", 0) > 1


def read_mask(source: Any, max_pixels: int, is_stack: bool) -> NDArray[Any]:
    """The labels in an array, a file or a PIL image: shaped (H, W), or (N, H, W) if `is_stack`."""
    if _is_array(source):
        try:
            mask = np.asarray(source)
        except ValueError:
            raise BadImage("it is not a table of numbers", _REMEDY) from None
    else:
        from feedline.vision._pillow import opened

        with opened(source, max_pixels) as picture:
            mask = np.asarray(picture)
    if mask.dtype.kind not in "biuf":
        raise BadImage(f"it holds {mask.dtype}, not numbers", _REMEDY)
    if is_stack:
        if mask.ndim != 3 and mask.size:
            raise BadImage(f"it has shape {mask.shape}", "Make it an (N, H, W) array, or take it out of per_box=")
        return mask
    if mask.ndim == 3 and mask.shape[2] <= 4:  # Grey that was saved as colour, or with alpha.
        if mask.shape[2] > 2 and (mask[..., :1] != mask[..., 1:3]).any():
            raise BadImage("it has colours, and nothing says which label each stands for", _REMEDY)
        return mask[..., 0]
    if mask.ndim == 3 and len(mask) == 1:  # As torchvision reads a mask's file.
        return mask[0, :, :]
    if mask.ndim != 2:
        raise BadImage(
            f"it has shape {mask.shape}", f"{_REMEDY}, name it in per_box= too if it has a mask for each box"
        )
    return mask


def framed_mask(
    mask: NDArray[Any], stored: Stored, framing: Framing, placement: Placement, padding: int
) -> NDArray[Any]:
    """The pixels that `interpolation="nearest"` takes from the image, taken from the mask."""
    width, height, orientation = stored
    mask = mask if mask.size or mask.ndim == 2 else mask.reshape(0, height, width)
    if mask.shape[-2:] != (height, width):
        is_upright = orientation >= 5 and mask.shape[-2:] == (width, height)
        raise BadImage(
            f"it is {mask.shape[-1]} x {mask.shape[-2]} pixels, and the image is stored as {width} x {height}",
            "Turn the image upright first, with ImageOps.exif_transpose in a map()"
            if is_upright
            else "Give them one size",
        )
    mask = mask.take(placement.y.nearest(height), axis=-2).take(placement.x.nearest(width), axis=-1)
    mask = np.ascontiguousarray(mask.swapaxes(-1, -2)) if placement.transposed else mask
    if framing.crop != "pad":
        return mask
    padding = False if mask.dtype.kind == "b" else padding
    dtype = np.result_type(mask.dtype, np.min_scalar_type(padding))
    padded = np.full((*mask.shape[:-2], framing.height, framing.width), padding, dtype)
    left, top = framing.corner(placement)
    padded[..., top : top + mask.shape[-2], left : left + mask.shape[-1]] = mask
    return padded
