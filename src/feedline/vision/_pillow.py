"""The Pillow back end: every image that the native one cannot take, with the same geometry."""

import errno
import io
import os
import stat
import struct
import threading
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import IO

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from feedline.vision._faults import BadImage, oversized, truncated, unreadable
from feedline.vision._geometry import Framing, Placement
from feedline.vision._inputs import Input

Image.init()
# Cameras write broken metadata all the time, and it harms no pixel. `catch_warnings` would not be safe in threads.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.(Tiff|Jpeg)ImagePlugin", append=True)

# A PIL image reads its file at first use, which two threads must not do at once. Padding and repeats share one.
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
            with open_file(image) if isinstance(image, str) else io.BytesIO(bytes(image)) as file:
                return self._frame(_identify(file), draws, may_shrink=self.dct_scaling)
        except (BadImage, MemoryError):
            raise
        except Exception as error:  # Pillow's plugins raise nearly every kind for a damaged file.
            # EINVAL is a seek to an offset that the file made up.
            if isinstance(error, OSError) and error.errno and error.errno != errno.EINVAL:
                raise unreadable(error.errno, image if isinstance(image, str) else error.filename) from None
            if "truncated" in str(error).lower():
                raise truncated() from None
            raise BadImage(f"the image is damaged ({error})") from None

    def _frame(self, image: Image.Image, draws: Sequence[float], may_shrink: bool) -> NDArray[np.uint8]:
        self._check_size(*image.size)
        if image.format == "PNG":
            image.load()  # Its EXIF block may follow the pixels.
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


def open_file(path: str) -> IO[bytes]:
    if "\0" in path:
        raise unreadable(errno.ENOENT, path)
    mode = os.stat(path).st_mode
    return open(path, "rb") if stat.S_ISREG(mode) or stat.S_ISDIR(mode) else io.BytesIO()  # A pipe would block.


def _identify(file: IO[bytes]) -> Image.Image:
    """Like `Image.open`, less its process-wide pixel limit, and less EPS, which would run the file in Ghostscript."""
    prefix = file.read(16)
    if not prefix:
        raise BadImage("the image is empty")
    # Formats with no signature come last, as they may claim anything.
    for name, (factory, accepts) in sorted(Image.OPEN.items(), key=lambda plugin: plugin[1][1] is None):
        with suppress(SyntaxError, IndexError, TypeError, struct.error):  # How a plugin declines a file.
            if name != "EPS" and (accepts is None or accepts(prefix) is True):
                file.seek(0)
                return factory(file, "")
    raise BadImage(f"not an image in a known format, or its header is damaged (it starts with {prefix!r})")


def orientation(block: bytes | None) -> int:
    """From the EXIF block alone, as in the native back end; `getexif` would also heed XMP."""
    if block:
        with suppress(Exception):  # Broken metadata means upright.
            exif = Image.Exif()
            exif.load(block)
            if exif.get(ExifTags.Base.Orientation) in range(1, 9):
                return int(exif[ExifTags.Base.Orientation])
    return 1


def _shrink(image: Image.Image, placement: Placement) -> int:
    """Has a JPEG decoded at the smallest DCT scale that suffices, and returns how many times smaller that is."""
    for factor in (8, 4, 2):
        if all(axis.end - axis.begin >= axis.size * factor for axis in (placement.x, placement.y)):
            width = image.width
            drafted = image.draft(None, (width // factor, image.height // factor))
            return round(width / drafted[1][2]) if drafted else 1
    return 1


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F" or (image.mode == "I" and image.format not in ("PNG", "PPM")):  # Those two hold 16 bits.
        raise BadImage(
            "the pixels are floats or signed integers, so nothing says which value is white",
            "Scale the image to a uint8 array with map() first",
        )
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip
        image = Image.fromarray((np.asarray(image).clip(0, 0xFFFF) >> 8).astype(np.uint8))
    elif image.mode == "P" and "transparency" in image.info:  # Straight to RGB, Pillow warns.
        image = image.convert("RGBA")
    return image if image.mode == "RGB" else image.convert("RGB")
