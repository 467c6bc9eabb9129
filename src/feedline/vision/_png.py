"""A PNG's chunks: its size and EXIF block, and the file without the optional ones for Pillow."""

import struct
from typing import IO

from feedline.vision import _exif

START = b"\x89PNG\r\n\x1a\n"

_EXIF = (b"eXIf", b"tEXtexif\0")  # Older files keep EXIF in a text chunk.
_MOST_EXIF_BYTES = 1 << 24  # A damaged length must not reserve gigabytes.


def read_header(file: IO[bytes]) -> tuple[int, int, bytes | None] | None:
    """The width, height and EXIF block of a PNG, or None. It seeks past the pixels, since the block may follow them."""
    head, exif, start = file.read(24), None, len(START)
    if len(head) < 24 or not head.startswith(START) or head[12:16] != b"IHDR":
        return None
    while file.seek(start) and len(chunk := file.read(13)) >= 8 and chunk[4:8] != b"IEND":
        end = start + 8 + int.from_bytes(chunk[:4])
        for mark in filter(chunk[4:].startswith, _EXIF):
            block = file.read(min(max(0, end - file.seek(start + 4 + len(mark))), _MOST_EXIF_BYTES))
            exif = _exif.PREFIX + block if mark == b"eXIf" else block  # As Pillow gives them.
        start = end + 4
    return int.from_bytes(head[16:20]), int.from_bytes(head[20:24]), exif


def for_pillow(data: bytes) -> bytes:
    """The PNG without its optional chunks, except EXIF. None of them changes the first image's stored colours.

    Pillow refuses a file for a broken chunk, and for a profile or text over 1 MB, which editors write. For an
    animation Pillow 10 fills a whole frame as it opens the file, before the size can be checked.
    """
    parts, at, start = [], 0, len(START)
    while start + 8 <= len(data):
        length, name = struct.unpack_from(">I4s", data, start)
        end = start + 12 + length
        if name[:1].islower() and not data.startswith(_EXIF, start + 4):
            parts.append(data[at:start])
            at = end
        start = end
    return b"".join([*parts, data[at:]])
