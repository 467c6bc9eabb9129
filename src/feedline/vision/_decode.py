"""`Decode`: the options that turn a record's image into CHW pixels."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from functools import cached_property, partial
from typing import Any, Literal, Self

import numpy as np

from feedline._ops.record_map import RecordMap
from feedline._ops.root import checked_root
from feedline._storage.paths import PathLike
from feedline.vision import _arguments
from feedline.vision._annotations import Annotations
from feedline.vision._augmentation import Augmentation, checked, first_warp
from feedline.vision._buckets import BucketedDecode
from feedline.vision._format import IMAGENET, Format
from feedline.vision._geometry import Crop, Framing
from feedline.vision._like import options_like
from feedline.vision._operation import DecodeOperation
from feedline.vision._settings import Settings, View
from feedline.vision._steps import Interpolation

_INTERPOLATIONS = {each.name.lower(): each for each in Interpolation}


@dataclass(frozen=True)
class Decode(RecordMap):
    """Decodes, crops, resizes, flips, augments and normalises `record[key]` into RGB shaped (3, height, width).

    Every random choice depends only on the seed, the epoch and the record. The pixels go straight into the batch
    without the GIL. Of a JPEG only the crop is decoded; other formats cost a full decode by Pillow.

    Args:
        size: A side, `(height, width)`, or a list of such pairs. From a list, each image takes the size nearest its
            aspect, and its record gets that size's index as `"bucket"`, for `batch(group_by="bucket")`.
        crop: `"center"` resizes the shorter side to `resize or size` and keeps the centre. `"random"` draws as
            torchvision's RandomResizedCrop does. `"stretch"` squeezes the whole image to `size`, and `"pad"` fits it
            inside. `None` only resizes and keeps the aspect, so shapes differ.
        resize: The shorter side before a centre crop. With `"stretch"`, both sides before one.
        flip: Whether to mirror half of the images, at random.
        normalize: `(mean, std)` for pixels from 0 to 1, such as `IMAGENET`.
        dtype: uint8, float32, float16 or bfloat16. By default uint8, or float32 with `normalize`. Floats run from 0
            to 1 without it.
        key: The field that holds encoded bytes, a path, an HWC, CHW or HW uint8 array, or a PIL image.
        scale: The range of a random crop's share of the image's area.
        ratio: The range of a random crop's width over its height. With a list of sizes, as a multiple of the size's.
        exif: Whether to turn the image upright, by its EXIF orientation, before the crop.
        dct_scaling: Whether a JPEG may be decoded 2, 4 or 8 times smaller where that still covers the output.
        max_pixels: A larger image is a `DataError`, found from its header.
        interpolation: `"bilinear"`, `"bicubic"`, `"lanczos"` or `"nearest"`, as Pillow's.
        augment: What is done to the resized uint8 pixels, in order, before any padding and before normalising.
        masks: Fields with a label for each pixel of the stored image. They follow it by nearest, and become (H, W).
        boxes: A field of `[left, top, right, bottom]` rows in the stored image's pixels. They follow it and are
            clipped, and those left outside are dropped. A batch holds them as a list of arrays.
        per_box: Fields with a row for each box, which is dropped with it.
        mask_padding: The label that `crop="pad"` gives the padding of a mask.
        floor_center: Whether a centre crop that falls between pixels moves up and left, as Hugging Face's does.
            Otherwise it goes to the even pixel, as torchvision's does.
        root: The folder or URL that relative names of images and masks start from.
        storage_options: For a `root` in a bucket, as for the sources.
    """

    size: int | tuple[int, int] | Sequence[tuple[int, int]]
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
    # At their defaults, these are left out of the object and of its repr, since both are in the keys of stored caches.
    interpolation: Literal["bilinear", "bicubic", "lanczos", "nearest"] = field(default="bilinear", repr=False)
    augment: Sequence[Augmentation] = field(default=(), repr=False)
    masks: Sequence[str] = field(default=(), repr=False)
    boxes: str | None = field(default=None, repr=False)
    per_box: Sequence[str] = field(default=(), repr=False)
    mask_padding: int = field(default=255, repr=False)
    floor_center: bool = field(default=False, repr=False)
    root: PathLike | None = field(default=None, repr=False)
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        self._check_pixels()
        self._check_fields()
        # Only the `Root` keeps the credentials.
        vars(self).update(root=checked_root(self.root, self.storage_options), storage_options=None)
        for name in _OPTIONAL.keys() - self._options().keys():
            vars(self).pop(name, None)

    @classmethod
    def like(cls, processor: object, **options: Any) -> Self:
        """The evaluation preprocessing of a Hugging Face image processor, or of a timm model's data config.

        DCT scaling is off unless `options` turn it on. Raises `ValueError` for preprocessing that it cannot match.
        """
        found = options_like(processor, lambda found: cls(**found))
        if options.get("crop", found["crop"]) != found["crop"]:
            found["resize"] = None  # It belonged to the other crop.
        return cls(**found | options)

    def __repr__(self) -> str:
        shown = {each.name: getattr(self, each.name) for each in fields(self) if each.repr} | self._options()
        return f"{type(self).__qualname__}({', '.join(f'{name}={value!r}' for name, value in shown.items())})"

    def _options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name, default in _OPTIONAL.items() if getattr(self, name) != default}

    def _check_pixels(self) -> None:
        settle = partial(object.__setattr__, self)
        settle("augment", checked("augment", self.augment))
        settle("size", _arguments.size_or_sizes(self.size))
        settle("scale", _arguments.interval("scale", self.scale))
        settle("ratio", _arguments.interval("ratio", self.ratio))
        settle("max_pixels", _arguments.whole("max_pixels", self.max_pixels, most=2**40))
        if self.normalize is not None:
            settle("normalize", _arguments.normalize(self.normalize))
        if self.dtype is not None:
            settle("dtype", _arguments.dtype(self.dtype))
        for name in ("flip", "exif", "dct_scaling", "floor_center"):
            if getattr(self, name) not in (True, False):
                raise ValueError(f"{name} must be True or False, not {getattr(self, name)!r}.")
            settle(name, bool(getattr(self, name)))

        if self.crop not in ("center", "random", "stretch", "pad", None):
            raise ValueError(f'crop must be "center", "random", "stretch", "pad" or None, not {self.crop!r}.')
        if self.interpolation not in list(_INTERPOLATIONS):
            raise ValueError(f"interpolation must be one of {list(_INTERPOLATIONS)}, not {self.interpolation!r}.")
        if self.normalize and self.dtype == "uint8":
            raise ValueError("Normalised pixels do not fit in uint8. Leave out dtype or normalize.")
        if self._is_bucketed and (self.crop is None or self.resize is not None):
            option = "crop=None" if self.crop is None else "resize"
            raise ValueError(f"{option} does not apply to a list of sizes.\nLeave it out, or give one size.")
        if self.resize is not None:
            settle("resize", _arguments.whole("resize", self.resize))
            if self.crop not in ("center", "stretch"):
                raise ValueError(f'resize only applies to crop="center" or "stretch", not {self.crop!r}. Leave it out.')
            if self.resize < np.min(self.size):
                raise ValueError(f"resize={self.resize} is too small for a crop of {self.size}. Raise it.")

    def _check_fields(self) -> None:
        settle = partial(object.__setattr__, self)
        if isinstance(self.key, list | tuple) and all(isinstance(name, str) for name in self.key):
            _arguments.field("key", self.key, "\nA mask follows its image's crop if it is named in masks=.")
        settle("masks", _arguments.fields("masks", self.masks))
        settle("per_box", _arguments.fields("per_box", self.per_box))
        settle("mask_padding", int(_arguments.number("mask_padding", self.mask_padding, -(2**31), 2**31)))
        if self.boxes is None and self.per_box:
            raise ValueError("per_box names fields that are dropped with their boxes.\nName those with boxes=.")
        followers = [*self.masks, *self.per_box]
        if self.boxes is not None and _arguments.field("boxes", self.boxes) in [self.key, *followers]:
            raise ValueError(f"{self.boxes!r} is named as the boxes and as something else.\nName it once.")
        if self.key in followers:
            raise ValueError(f"{self.key!r} is the image, so it cannot be in masks= or per_box=.\nTake it out.")
        if (followers or self.boxes is not None) and (warp := first_warp(self.augment)):
            raise ValueError(
                f"{type(warp).__name__} shears, shifts and rotates the image, which masks and boxes cannot follow.\n"
                "Use augmentations that move no pixel, such as ColorJitter."
            )

    @property
    def _is_bucketed(self) -> bool:
        return np.ndim(self.size) == 2

    @cached_property
    def _framing(self) -> Framing:
        """With a list of sizes, that of the first."""
        height, width = np.resize(self.size, 2).tolist()
        return Framing(self.crop, height, width, self.resize or 0, self.flip, self.scale, self.ratio, self.floor_center)

    @cached_property
    def _format(self) -> Format:
        if self.normalize is None:
            return Format.of(str(self.dtype or "uint8"))
        return Format.of(str(self.dtype or "float32"), *_arguments.normalize(self.normalize))

    def _operation(self) -> DecodeOperation:
        mean, std = (tuple(255 * each for each in part) for part in _arguments.normalize(self.normalize or IMAGENET))
        view = View(self._framing, _INTERPOLATIONS[self.interpolation], tuple(self.augment), self._format, mean, std)
        settings = Settings((view,), self.exif, self.dct_scaling, self.max_pixels)
        annotations = Annotations(tuple(self.masks), self.boxes, tuple(self.per_box), self.mask_padding)
        options = f"{self!r}{self._options() or ''}"  # The repr of a user's dataclass leaves them out.
        parts = self, self.key, settings, annotations, checked_root(self.root, self.storage_options), options
        if not self._is_bucketed:
            return DecodeOperation(*parts)
        return BucketedDecode(*parts, framings=tuple(self._framing.at(*size) for size in np.array(self.size).tolist()))


_OPTIONAL = {each.name: each.default for each in fields(Decode) if not each.repr}
