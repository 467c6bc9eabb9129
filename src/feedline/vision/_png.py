"""Strips a PNG's optional chunks before the file goes to Pillow."""

import struct

START = b"\x89PNG\r\n\x1a\n"

_EXIF = (b"eXIf", b"tEXtexif\0")  # Older files keep EXIF in a text chunk.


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
