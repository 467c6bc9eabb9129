"""A look at a PNG's chunks, before Pillow may have it."""

import struct

START = b"\x89PNG\r\n\x1a\n"

_EXIF = (b"eXIf", b"tEXtexif\0")  # The second is where it lay before it had a chunk.


def for_pillow(data: bytes) -> bytes:
    """Less the optional chunks but EXIF: none changes the first image's stored colours.

    Pillow refuses a file for a broken one, and for a profile or text that expands past 1 MB, as editors' do. For an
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
