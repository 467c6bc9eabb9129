"""From a file to a PIL image whose pixels are not decoded yet."""

import errno
import io
import os
import stat
import struct
from contextlib import suppress
from importlib import import_module
from typing import IO

from PIL import Image

from feedline.vision import _jpeg, _png
from feedline.vision._faults import BadImage, unreadable

Image.init()

# Pillow reads EPS by running it in Ghostscript, and opens whatever an IPTC file holds, EPS too.
_PROGRAMS = ("EPS", "IPTC")
_HEIC_BRANDS = (b"ftypheic", b"ftypheix", b"ftyphevc", b"ftypmif1", b"ftypmsf1")


def open_file(path: str) -> IO[bytes]:
    if "\0" in path:
        raise unreadable(errno.ENOENT, path)
    mode = os.stat(path).st_mode
    return open(path, "rb") if stat.S_ISREG(mode) or stat.S_ISDIR(mode) else io.BytesIO()  # A pipe would block.


def identify(file: IO[bytes]) -> Image.Image:
    """Like `Image.open`, less its process-wide pixel limit, and less the formats that are programs."""
    prefix = file.read(16)
    if not prefix:
        raise BadImage("the image is empty")
    file.seek(0)
    if prefix.startswith(_png.START):
        file = io.BytesIO(_png.for_pillow(file.read()))
    elif prefix.startswith(_jpeg.START):
        if _jpeg.has_too_many_scans(data := file.read()):
            raise BadImage(f"the JPEG has over {_jpeg.MAX_SCANS} scans, where a sound one has about ten")
        file = io.BytesIO(_jpeg.for_pillow(data))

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
    """Needs no `register_heif_opener`, which a worker process would not have seen."""
    try:
        plugin = import_module("pillow_heif")
    except ImportError:
        raise BadImage("the image is a HEIC file, which Pillow cannot read alone", "Install pillow-heif") from None
    file.seek(0)
    image: Image.Image = plugin.HeifImageFile(file)
    return image
