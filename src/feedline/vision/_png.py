"""A look at a PNG's chunks, before Pillow may have it."""

import struct

START = b"\x89PNG\r\n\x1a\n"

# Pillow refuses a file whose profile or text expands past 1 MB, as editors' do. For an animation Pillow 10 fills a
# whole frame as it opens the file, before the size can be checked.
_UNUSED = frozenset((b"iCCP", b"iTXt", b"tEXt", b"zTXt", b"acTL", b"fcTL", b"fdAT"))


def for_pillow(data: bytes) -> bytes:
    """Less the colour profile, the text and any animation, none of which changes a pixel of the first image."""
    parts, at, start = [], 0, len(START)
    while start + 8 <= len(data):
        length, name = struct.unpack_from(">I4s", data, start)
        end = start + 12 + length
        if name in _UNUSED and not data.startswith(b"tEXtexif\0", start + 4):  # Where EXIF lay before it had a chunk.
            parts.append(data[at:start])
            at = end
        start = end
    return b"".join([*parts, data[at:]])
