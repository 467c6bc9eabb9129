"""`Decode`: the options that turn a record's image into CHW pixels."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from feedline._errors import printable
from feedline._ops.operation import BuiltIn, Context
from feedline._workers.workspace import Workspace
from feedline.vision import _arguments
from feedline.vision._format import Format
from feedline.vision._geometry import Crop, Framing
from feedline.vision._operation import DecodeOperation
from feedline.vision._pixels import Settings


@dataclass(frozen=True)
class Decode(BuiltIn):
    """Decodes, crops, resizes, flips and normalises `record[key]` into an RGB array shaped (3, height, width).

    The crop and flip depend only on the seed, the epoch and the record. JPEGs and arrays go straight into the batch
    without the GIL, and only the crop is decoded; other formats cost a full decode by Pillow.

    Args:
        size: A side, or `(height, width)`.
        crop: `"center"` resizes the shorter side to `resize or size` and keeps the centre. `"random"` draws as
            torchvision's RandomResizedCrop does. `None` only resizes and keeps the aspect, so shapes differ.
        resize: The shorter side before a centre crop.
        flip: Whether to mirror half of the images, at random.
        normalize: `(mean, std)` for pixels from 0 to 1, such as `IMAGENET`.
        dtype: uint8, float32, float16 or bfloat16. By default uint8, or float32 with `normalize`. Floats run from 0
            to 1 without it.
        key: The field that holds encoded bytes, a path, an HWC, CHW or HW uint8 array, or a PIL image.
        scale: The range of a random crop's share of the image's area.
        ratio: The range of a random crop's width over its height.
        exif: Whether to turn the image upright, by its EXIF orientation, before the crop.
        dct_scaling: Whether a JPEG may be decoded 2, 4 or 8 times smaller where that still covers the output.
        max_pixels: A larger image is a `DataError`, found from its header.
    """

    size: int | tuple[int, int]
    crop: Crop = "center"
    resize: int | None = None
    flip: bool = False
    normalize: tuple[float | Sequence[float], float | Sequence[float]] | None = None
    dtype: object = None
    key: str = "image"
    _: KW_ONLY
    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    exif: bool = True
    dct_scaling: bool = True
    max_pixels: int = 200_000_000

    def __post_init__(self) -> None:
        settle = partial(object.__setattr__, self)
        settle("size", _arguments.size(self.size))
        settle("scale", _arguments.interval("scale", self.scale))
        settle("ratio", _arguments.interval("ratio", self.ratio))
        settle("max_pixels", _arguments.whole("max_pixels", self.max_pixels, most=2**40))
        if self.normalize is not None:
            settle("normalize", _arguments.normalize(self.normalize))
        if self.dtype is not None:
            settle("dtype", _arguments.dtype(self.dtype))
        for name in ("flip", "exif", "dct_scaling"):
            if getattr(self, name) not in (True, False):
                raise ValueError(f"{name} must be True or False, not {getattr(self, name)!r}.")
            settle(name, bool(getattr(self, name)))

        if self.crop not in ("center", "random", None):
            raise ValueError(f'crop must be "center", "random" or None, not {self.crop!r}.')
        if self.normalize and self.dtype == "uint8":
            raise ValueError("Normalised pixels do not fit in uint8. Leave out dtype or normalize.")
        if self.resize is not None:
            settle("resize", _arguments.whole("resize", self.resize))
            if self.crop != "center":
                raise ValueError(f'resize only applies to crop="center", not {self.crop!r}. Leave it out.')
            if self.resize < np.min(self.size):
                raise ValueError(f"resize={self.resize} is too small for a crop of {self.size}. Raise it.")

    def __call__(self, record: Any, rng: np.random.Generator | None = None) -> Any:
        """One record, or one bare image, decoded. Random choices come from `rng`, else from the `random` module."""

        def keys() -> Any:
            key = random.getrandbits(64) if rng is None else rng.integers(2**64, dtype=np.uint64)
            return np.array([key], np.uint64)

        path = record.get("path") if isinstance(record, Mapping) else None
        context = Context(keys, lambda _: printable(str(path or "this record")), Workspace())
        return self._operation().apply([record], context)[0]

    @cached_property
    def _framing(self) -> Framing:
        height, width = (self.size, self.size) if isinstance(self.size, int) else self.size
        return Framing(self.crop, height, width, self.resize or 0, self.flip, self.scale, self.ratio)

    @cached_property
    def _format(self) -> Format:
        if self.normalize is None:
            return Format.of(str(self.dtype or "uint8"))
        return Format.of(str(self.dtype or "float32"), *_arguments.normalize(self.normalize))

    def _operation(self) -> DecodeOperation:
        settings = Settings(self._framing, self._format, self.exif, self.dct_scaling, self.max_pixels)
        return DecodeOperation(self, self.key, settings)
