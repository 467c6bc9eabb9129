"""A look at a JPEG's markers, to tell whether DALI may have it."""

import struct
from typing import NamedTuple

_START, _END, _SCAN = b"\xff\xd8", b"\xff\xd9", b"\xff\xda"
_BASELINE, _EXTENDED, _PROGRESSIVE, _EXIF, _ADOBE = 0xC0, 0xC1, 0xC2, 0xE1, 0xEE
_MOST_SCANS = 100  # Encoders write about ten, and each costs a pass over the image.


class Header(NamedTuple):
    width: int
    height: int
    exif: bytes | None


def plain_header(data: bytes) -> Header | None:
    """The header of a whole, 8-bit, Huffman-coded JPEG in grey or YCbCr. None for all else, sound or not."""
    if not (data.startswith(_START) and data.endswith(_END)):
        return None
    at, size, exif = len(_START), None, None
    while not data.startswith(_SCAN, at):
        if at + 4 > len(data) or data[at] != 0xFF:
            return None
        marker, length = struct.unpack_from(">xBH", data, at)
        body, at = data[at + 4 : at + 2 + length], at + 2 + length
        if marker in (_BASELINE, _EXTENDED, _PROGRESSIVE):
            if size or not _is_plain(body) or (marker == _PROGRESSIVE and data.count(_SCAN, at) > _MOST_SCANS):
                return None
            size = struct.unpack_from(">xHH", body)
        elif marker == _EXIF and exif is None and body.startswith(b"Exif\0\0"):
            exif = body
        elif marker == _ADOBE and body[11:12] != b"\1":  # Its colours are stored as RGB.
            return None
    return Header(size[1], size[0], exif) if size and all(size) else None


def _is_plain(frame: bytes) -> bool:
    return len(frame) > 6 and frame[0] == 8 and frame[5] in (1, 3)
