"""Reading images with Pillow: every format that libjpeg-turbo does not take, and masks."""

import errno
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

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
from feedline.vision._geometry import Stored
from feedline.vision._inputs import Input
from feedline.vision._opening import open_encoded, open_image
from feedline.vision._settings import Settings

# Cameras write broken metadata all the time, and it harms no pixel. `catch_warnings` would not be safe in threads.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.TiffImagePlugin", append=True)

# A PIL image reads its file at first use, which two threads must not do at once. Repeated records share an image.
_IMAGE_LOCKS = [threading.Lock() for _ in range(61)]


def read_rgb(image: Input, settings: Settings) -> tuple[NDArray[np.uint8], int]:
    """The whole image as it is stored, shaped (height, width, 3), and its orientation."""
    with opened(image, settings.max_pixels) as picture:
        return np.asarray(to_rgb(picture)), stored_as(picture, settings.exif).orientation


@contextmanager
def opened(image: Input, max_pixels: int) -> Iterator[Image.Image]:
    """The image, within the limits. It raises as `sorting_faults` does."""
    with sorting_faults(image):
        if isinstance(image, Image.Image):
            with _IMAGE_LOCKS[id(image) % len(_IMAGE_LOCKS)]:
                yield _checked(image, max_pixels)
        elif isinstance(image, np.ndarray) and image.ndim == 3:
            yield _checked(Image.fromarray(image), max_pixels)
        else:
            with open_encoded(image, max_pixels) as file:
                yield _checked(open_image(file), max_pixels)


@contextmanager
def sorting_faults(image: Input) -> Iterator[None]:
    """Whatever fails inside is a `BadImage`, or an `OSError` if storage is at fault."""
    try:
        yield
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


def stored_as(image: Image.Image, exif: bool) -> Stored:
    return Stored(*image.size, orientation(image.info.get("exif")) if exif else 1)


def check_size(width: int, height: int, max_pixels: int) -> None:
    if width * height > max_pixels:
        raise oversized(width, height, max_pixels)


def _checked(image: Image.Image, max_pixels: int) -> Image.Image:
    check_size(*image.size, max_pixels)
    if not (image.width and image.height):
        raise BadImage("the image is empty")
    if isinstance(image, TiffImageFile):
        _check_planes(image)
        # Tiles are decoded whole, however little of them is in the image.
        across, down = image.tag_v2.get(TILEWIDTH) or 1, image.tag_v2.get(TILELENGTH) or 1
        check_size(image.width + -image.width % across, image.height + -image.height % down, max_pixels)
    if image.format in ("PNG", "TIFF"):
        image.load()  # A PNG's EXIF block may follow the pixels, and Pillow 10 learns only now that a TIFF turns.
    return image


def _check_planes(tiff: TiffImageFile) -> None:
    tags = tiff.tag_v2
    is_planar = tags.get(PLANAR_CONFIGURATION) == 2 and len(tiff.getbands()) > 1
    if is_planar and tiff.info["compression"] == "raw" and tags[BITSPERSAMPLE][0] > 8:
        raise BadImage(
            "the TIFF holds uncompressed 16-bit planes, which Pillow misreads", "Save it compressed or interleaved"
        )


def to_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F" or (image.mode == "I" and image.format not in ("PNG", "PPM")):  # Those two hold 16 bits.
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
