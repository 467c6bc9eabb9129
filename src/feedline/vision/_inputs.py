"""Converts whatever a record holds as its image to one of the four forms that the back ends take."""

import os
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from feedline.vision._faults import BadImage

if TYPE_CHECKING:
    from PIL import Image

Input: TypeAlias = "str | bytes | NDArray[np.uint8] | Image.Image"
"""A path, an encoded image (bytes or a flat array), an HWC RGB array that is contiguous or planar, or a PIL image."""

_REMEDY = "Give Decode encoded bytes, a path, an HWC, CHW or HW uint8 array or a PIL image"


def as_input(value: object) -> Input:
    """The value as an `Input`. An array is copied only if it is not contiguous or not RGB."""
    if isinstance(value, Mapping) and ("bytes" in value or "path" in value):  # Hugging Face's undecoded images
        value = value.get("path") if value.get("bytes") is None else value["bytes"]
    if isinstance(value, bytes | str):
        return value
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, bytearray | memoryview):
        return _from_array(np.asarray(value).view(np.uint8))
    # Nothing can be a PIL image unless someone has imported Pillow.
    if "PIL.Image" in sys.modules:
        from PIL import Image

        if isinstance(value, Image.Image):
            return value
    if hasattr(value, "__array__"):
        return _from_array(np.asarray(value))
    raise BadImage(f"expected an image, not {type(value).__name__}", _REMEDY)


def distinct(images: Sequence[Any]) -> tuple[list[int], list[int]]:
    """Where each distinct image first occurs; and for each of `images`, which of those it is."""
    seen: dict[object, int] = {}
    firsts: list[int] = []
    numbers: list[int] = []
    for index, image in enumerate(images):
        is_encoded = isinstance(image, bytes) or (isinstance(image, np.ndarray) and image.ndim == 1)
        mark = _sample(image) if is_encoded else image if isinstance(image, str) else id(image)
        number = seen.setdefault(mark, len(firsts))
        if number == len(firsts) or (is_encoded and bytes(image) != bytes(images[firsts[number]])):
            number = len(firsts)
            firsts.append(index)
        numbers.append(number)
    return firsts, numbers


def _sample(data: Any) -> tuple[int, bytes]:
    """Enough to tell nearly all files apart, without hashing them."""
    return len(data), bytes(data[len(data) // 2 : len(data) // 2 + 16])


def _from_array(array: NDArray[np.uint8]) -> NDArray[np.uint8]:
    has_channels = array.ndim == 3 and array.shape[2] in (1, 3, 4)
    is_planar = array.ndim == 3 and not has_channels and len(array) == 3
    if array.dtype != np.uint8 or not (array.ndim in (1, 2) or has_channels or is_planar):
        raise BadImage(f"expected an image, not a {array.dtype} array of shape {array.shape}", _REMEDY)
    if array.size == 0:
        raise BadImage("the image is empty")
    if is_planar:
        return np.ascontiguousarray(array).transpose(1, 2, 0)
    if array.ndim > 1:
        array = np.broadcast_to(np.atleast_3d(array)[:, :, :3], (*array.shape[:2], 3))
    return np.ascontiguousarray(array)
