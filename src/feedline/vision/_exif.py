"""An EXIF block's orientation, found as in native/exif.cpp."""

import struct

PREFIX = b"Exif\0\0"

_ORIENTATION, _LONG, _ENTRY_BYTES = 0x0112, 4, 12


def orientation(block: bytes | None) -> int:
    """The orientation, from 1 to 8, or 1 if it is unreadable. Pillow would lose it after any broken entry, and warn."""
    tiff = (block or b"").removeprefix(PREFIX)
    if len(tiff) < 8 or tiff[:2] not in (b"II", b"MM"):
        return 1
    order = "<" if tiff.startswith(b"II") else ">"

    def number(code: str, at: int) -> int:
        return struct.unpack_from(order + code, tiff, at)[0] if at + struct.calcsize(order + code) <= len(tiff) else 0

    directory = number("I", 4)
    for entry in range(directory + 2, len(tiff) - _ENTRY_BYTES + 1, _ENTRY_BYTES)[: number("H", directory)]:
        if number("H", entry) == _ORIENTATION:
            value = number("I" if number("H", entry + 2) == _LONG else "H", entry + 8)
            return value if 1 <= value <= 8 else 1
    return 1
