"""The Pillow back end: every image that the native one cannot take, with the same geometry."""

import errno
import threading
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.TiffImagePlugin import (
    BITSPERSAMPLE,
    PHOTOMETRIC_INTERPRETATION,
    PLANAR_CONFIGURATION,
    TILELENGTH,
    TILEWIDTH,
    TiffImageFile,
)

from feedline.vision._exif import orientation
from feedline.vision._faults import BadImage, oversized, truncated, unreadable
from feedline.vision._geometry import Framing, Placement
from feedline.vision._inputs import Input
from feedline.vision._opening import open_encoded, open_image

# Cameras write broken metadata all the time, and it harms no pixel. `catch_warnings` would not be safe in threads.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.TiffImagePlugin", append=True)

# A PIL image reads its file at first use, which two threads must not do at once. Repeated records share an image.
_IMAGE_LOCKS = [threading.Lock() for _ in range(61)]


@dataclass(frozen=True)
class Decoder:
    framing: Framing
    exif: bool
    dct_scaling: bool
    max_pixels: int

    def decode(self, image: Input, draws: Sequence[float]) -> NDArray[np.uint8]:
        """A CHW view of the output. Raises `BadImage`, or `OSError` where the storage is at fault."""
        try:
            if isinstance(image, Image.Image):
                with _IMAGE_LOCKS[id(image) % len(_IMAGE_LOCKS)]:
                    return self._frame(image, draws, may_shrink=False)  # Shrinking would change the user's object.
            if isinstance(image, np.ndarray) and image.ndim == 3:
                return self._frame(Image.fromarray(image), draws, may_shrink=False)
            with open_encoded(image, self.max_pixels) as file:
                return self._frame(open_image(file), draws, may_shrink=self.dct_scaling)
        except (BadImage, MemoryError):
            raise
        except Image.DecompressionBombError as error:  # Some plugins heed this limit however they are called.
            raise BadImage(str(error).partition(",")[0], "Shrink the image, raise PIL.Image.MAX_IMAGE_PIXELS") from None
        except Exception as error:  # Pillow's plugins raise nearly every kind for a damaged file.
            # EINVAL is a seek to an offset that the file made up.
            if isinstance(error, OSError) and error.errno and error.errno != errno.EINVAL:
                raise unreadable(error.errno, image if isinstance(image, str) else error.filename) from None
            if "truncated" in str(error).lower():
                raise truncated() from None
            raise BadImage(f"the image is damaged ({error})") from None

    def _frame(self, image: Image.Image, draws: Sequence[float], may_shrink: bool) -> NDArray[np.uint8]:
        self._check_size(*image.size)
        if isinstance(image, TiffImageFile):
            _check_planes(image)
            # Tiles are decoded whole, however little of them is in the image.
            across, down = image.tag_v2.get(TILEWIDTH) or 1, image.tag_v2.get(TILELENGTH) or 1
            self._check_size(image.width + -image.width % across, image.height + -image.height % down)
        if image.format in ("PNG", "TIFF"):
            image.load()  # A PNG's EXIF block may follow the pixels, and Pillow 10 learns only now that a TIFF turns.
        placement = self.framing.place(draws, *image.size, orientation(image.info.get("exif")) if self.exif else 1)
        x, y, transposed = placement
        if self.framing.crop is None:
            self._check_size(*((y.size, x.size) if transposed else (x.size, y.size)))

        factor = _shrink(image, placement) if may_shrink else 1
        box = (x.begin / factor, y.begin / factor, x.end / factor, y.end / factor)
        pixels = np.asarray(_to_rgb(image).resize((x.size, y.size), Image.Resampling.BILINEAR, box))
        pixels = pixels[:: -1 if y.reversed else 1, :: -1 if x.reversed else 1]
        return pixels.transpose((2, 1, 0) if transposed else (2, 0, 1))

    def _check_size(self, width: int, height: int) -> None:
        if width * height > self.max_pixels:
            raise oversized(width, height, self.max_pixels)


def _check_planes(tiff: TiffImageFile) -> None:
    tags = tiff.tag_v2
    is_planar = tags.get(PLANAR_CONFIGURATION) == 2 and len(tiff.getbands()) > 1
    if is_planar and tiff.info["compression"] == "raw" and tags[BITSPERSAMPLE][0] > 8:
        raise BadImage(
            "the TIFF holds uncompressed 16-bit planes, which Pillow misreads", "Save it compressed or interleaved"
        )


def _shrink(image: Image.Image, placement: Placement) -> int:
    """Has a JPEG decoded at the smallest DCT scale that suffices, and returns how many times smaller that is."""
    for factor in (8, 4, 2):
        if all(axis.end - axis.begin >= axis.size * factor for axis in (placement.x, placement.y)):
            width = image.width
            drafted = image.draft(None, (width // factor, image.height // factor))
            return round(width / drafted[1][2]) if drafted else 1
    return 1


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F" or (
        image.mode == "I" and image.format not in ("PNG", "PPM")
    ):  # Those two formats hold 16 bits.
        raise BadImage(
            "the pixels are floats or signed integers, so nothing says which value is white",
            "Scale the image to a uint8 array with map() first",
        )
    if image.mode.startswith("I"):
        image = _to_8_bits(image)
    elif image.mode == "P" and "transparency" in image.info:  # Pillow warns if this goes straight to RGB.
        image = image.convert("RGBA")
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_8_bits(grey: Image.Image) -> Image.Image:
    """Scales deep grey to 8 bits. `convert` would clip, and Pillow neither scales 12 bits nor inverts white-is-zero."""
    tags = grey.tag_v2 if isinstance(grey, TiffImageFile) else {}
    bits = tags.get(BITSPERSAMPLE, (16,))[0]
    pixels = (np.asarray(grey).clip(0, 0xFFFF) >> (bits - 8)).astype(np.uint8)
    return Image.fromarray(~pixels if tags.get(PHOTOMETRIC_INTERPRETATION) == 0 else pixels)
