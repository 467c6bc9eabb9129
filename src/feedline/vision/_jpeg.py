"""Checks of a JPEG's markers, made before the file goes to Pillow or DALI."""

import re
import struct
from collections.abc import Iterator
from itertools import takewhile
from typing import IO, NamedTuple

from feedline.vision import _exif

START = b"\xff\xd8"
MAX_SCANS = 100  # Encoders write about ten. Each is a pass over the image, so a small file of thousands takes minutes.

_END = b"\xff\xd9"
_SAMSUNG_END = b"SEFT"  # Ends Samsung's trailer, which in a panorama follows the scan with no _END between.
_BASELINE, _EXTENDED, _PROGRESSIVE, _SCAN = 0xC0, 0xC1, 0xC2, 0xDA
_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_LOSSLESS = (0xC3, 0xC7, 0xCB, 0xCF)
_APPLICATIONS, _JFIF, _EXIF, _ADOBE = range(0xE0, 0xF0), 0xE0, 0xE1, 0xEE
_COLOUR_BYTES = {_JFIF: 14, _ADOBE: 12}  # These segments say how colours are stored. libjpeg ignores shorter ones.
_MARKER = re.compile(b"\xff[\xc0-\xcf\xd9-\xfe]")  # The end marker, and the markers that have a length.
_ANY_MARKER = re.compile(b"\xff[^\0\xd0-\xd7\xff]")  # Restarts belong to their scan.


class Header(NamedTuple):
    width: int
    height: int
    exif: bytes | None


def plain_header(data: bytes) -> Header | None:
    """The header of a whole, 8-bit, Huffman-coded JPEG in grey or YCbCr. None for any other file, valid or not."""
    if not (data.startswith(START) and data.endswith(_END)):
        return None
    at, size, exif = len(START), None, None
    for marker, start, end in _segments(data):
        body = data[start + 4 : end]
        if start != at:
            return None
        if marker == _SCAN:
            return Header(size[1], size[0], exif) if size and all(size) and not has_too_many_scans(data) else None
        if marker in (_BASELINE, _EXTENDED, _PROGRESSIVE):
            if size or not _is_plain(body):
                return None
            size = struct.unpack_from(">xHH", body)
        elif exif is None and _is_exif(data, start):
            exif = body
        elif marker == _ADOBE and body[11:12] != b"\1":  # Its colours are stored as RGB.
            return None
        at = end
    return None


def read_header(file: IO[bytes]) -> Header | None:
    """The header of any kind of JPEG, or None. It reads in growing pieces, and stops at the first scan."""
    data = b""
    while (more := file.read(3 * len(data) or 4096)) and (data := data + more).startswith(START):
        frame, exif = b"", None
        for marker, start, end in _segments(data):
            if marker == _SCAN:
                return Header(int.from_bytes(frame[3:5]), int.from_bytes(frame[1:3]), exif) if frame else None
            if marker in _FRAMES:
                frame = frame or data[start + 4 : end]
            elif exif is None and _is_exif(data, start):
                exif = data[start + 4 : end]
    return None


def has_too_many_scans(data: bytes) -> bool:
    """Whether the JPEG has over `MAX_SCANS` scans. For an ordinary baseline file, only the header is read."""
    if _only_scan(data):
        return False
    return sum(marker == _SCAN for marker, _, _ in _segments(data)) > MAX_SCANS


def is_lossless(data: bytes) -> bool:
    headers = takewhile(lambda marker: marker != _SCAN, (marker for marker, _, _ in _segments(data)))
    return any(marker in _LOSSLESS for marker in headers)


def for_pillow(data: bytes) -> tuple[bytes, bytes | None]:
    """The JPEG without the metadata and trailer that Pillow might refuse, and separately its EXIF block."""
    if data.endswith(_SAMSUNG_END) and (scan := _only_scan(data)):
        after = _ANY_MARKER.search(data, scan)
        data = data[: after.start() if after else None] + _END
    parts, at, exif = [], 0, None
    for marker, start, end in _segments(data):
        if marker == _SCAN:
            break
        if exif is None and _is_exif(data, start):
            exif = data[start + 4 : end]
        tells_colours = marker in _COLOUR_BYTES and end - start - 4 >= _COLOUR_BYTES[marker]
        if marker in _APPLICATIONS and not tells_colours:
            parts.append(data[at:start])
            at = end
    return b"".join([*parts, data[at:]]), exif


def _only_scan(data: bytes) -> int | None:
    """Where the first scan's data starts, if that scan holds the whole image, so decoders read no other."""
    components = None
    for marker, start, end in _segments(data):
        if marker in (_BASELINE, _EXTENDED):
            components = data[start + 9 : start + 10]
        elif marker == _SCAN:
            return end if data[start + 4 : start + 5] == components else None
    return None


def _segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """Each segment's marker, start and end, up to the end of the image. Bytes between segments are skipped."""
    end = len(START)
    while (found := _MARKER.search(data, end)) and found[0] != _END:
        start = found.start()
        end = start + 2 + int.from_bytes(data[start + 2 : start + 4])
        yield data[start + 1], start, end


def _is_exif(data: bytes, start: int) -> bool:
    return data[start + 1] == _EXIF and data.startswith(_exif.PREFIX, start + 4)


def _is_plain(frame: bytes) -> bool:
    return len(frame) > 6 and frame[0] == 8 and frame[5] in (1, 3)
