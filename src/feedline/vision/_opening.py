"""From a file to a PIL image whose pixels are not decoded yet."""

import errno
import io
import os
import stat
import struct
from contextlib import suppress
from importlib import import_module
from typing import IO

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from feedline.vision import _jpeg, _png
from feedline.vision._faults import SHRINK, BadImage, unreadable

Image.init()

HAS_DCT = "feedline_has_dct"
"""In the `info` of a JPEG that was opened here: whether it can be decoded at a smaller scale."""

# Pillow reads EPS by running it in Ghostscript, and opens whatever an IPTC file holds, EPS too.
_PROGRAMS = ("EPS", "IPTC")
_HEIC_BRANDS = (b"ftypheic", b"ftypheix", b"ftyphevc", b"ftypmif1", b"ftypmsf1")


def open_encoded(image: str | bytes | NDArray[np.uint8], max_pixels: int) -> IO[bytes]:
    """Opens a path or encoded bytes as a file. Its size is limited, since most formats are read whole."""
    if not isinstance(image, str):
        _check_bytes(len(image), max_pixels)
        return io.BytesIO(bytes(image))
    if "\0" in image:
        raise unreadable(errno.ENOENT, image)
    status = os.stat(image)
    _check_bytes(status.st_size, max_pixels)
    may_block = not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode))
    return io.BytesIO() if may_block else open(image, "rb")


def _check_bytes(size: int, max_pixels: int) -> None:
    # Room for uncompressed 16-bit RGBA, and never under kMaxBytes, up to which the native decoder takes any JPEG.
    if size > (limit := max(8 * max_pixels, 1 << 30)):
        raise BadImage(f"{size:,} bytes is over the limit of {limit:,}", SHRINK)


def open_image(file: IO[bytes]) -> Image.Image:
    """Opens an image without decoding it. This limits a JPEG's scans, and the caller limits the pixels."""
    prefix = file.read(16)
    if not prefix:
        raise BadImage("the image is empty")
    file.seek(0)
    if prefix.startswith(_png.START):
        return _identify(io.BytesIO(_png.for_pillow(file.read())), prefix)
    if not prefix.startswith(_jpeg.START):
        return _identify(file, prefix)
    if _jpeg.has_too_many_scans(data := file.read()):
        raise BadImage(f"the JPEG has over {_jpeg.MAX_SCANS} scans, where a sound one has about ten")
    data, exif = _jpeg.for_pillow(data)
    image = _identify(io.BytesIO(data), prefix)
    image.info.update({"exif": exif, HAS_DCT: not _jpeg.is_lossless(data)})
    return image


def _identify(file: IO[bytes], prefix: bytes) -> Image.Image:
    """Like `Image.open`, without its process-wide pixel limit, and without the formats that are programs."""
    # Formats with no signature come last, as they may claim anything.
    for name, (factory, accepts) in sorted(Image.OPEN.items(), key=lambda plugin: plugin[1][1] is None):
        with suppress(SyntaxError, IndexError, TypeError, struct.error):  # How a plugin declines a file.
            if name not in _PROGRAMS and (accepts is None or accepts(prefix) is True):
                file.seek(0)
                return factory(file, "")
    if prefix[4:12] in _HEIC_BRANDS:
        return _open_heic(file)
    raise BadImage(f"not an image in a known format, or its header is damaged (it starts with {prefix!r})")


def _open_heic(file: IO[bytes]) -> Image.Image:
    """Opens a HEIC file without `register_heif_opener`, which a worker process would not have called."""
    try:
        plugin = import_module("pillow_heif")
    except ImportError:
        raise BadImage("the image is a HEIC file, which Pillow cannot read alone", "Install pillow-heif") from None
    file.seek(0)
    image: Image.Image = plugin.HeifImageFile(file)
    return image
