"""gzip and zstd, recognised by their first bytes and unpacked in bounded memory."""

import re
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import BinaryIO

from feedline._errors import DataError
from feedline._storage.data_file import DataFile
from feedline._storage.ranges import CHUNK_BYTES

SUFFIXES = (".gz", ".gzip", ".zst", ".zstd")
MAX_RATIO = 500
ANY_RATIO_BYTES = 256 << 20

_MAGIC = re.compile(
    rb"(?P<gzip>\x1f\x8b)|(?P<zstd>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)"
    rb"|(?P<bzip2>BZh\d1AY&SY)|(?P<xz>\xfd7zXZ\0)|(?P<zip>PK\x03\x04)|(?P<lz4>\x04\x22\x4d\x18)"
    rb"|(?P<lfs>version https://git-lfs)"
)
_ZSTD_READ_BYTES = 1 << 11  # Its output cannot be capped, but is at most 32,768 times its input.


@lru_cache(maxsize=1 << 14)
def compression_of(file: DataFile) -> str | None:
    """Either "gzip", "zstd" or None. Raises for the kinds of compression that are not read."""
    match = _MAGIC.match(file.read(0, 32))
    kind = match and match.lastgroup
    if kind == "lfs":
        raise DataError(f"{file}: a Git LFS pointer, not the data.\nRun `git lfs pull`.")
    if kind == "zip" and file.path.lower().endswith((".xlsx", ".xlsm", ".ods")):
        raise DataError(f"{file}: a spreadsheet's workbook, which is not read.\nSave the sheet as CSV.")
    if kind not in (None, "gzip", "zstd"):
        raise DataError(f"{file}: packed with {kind}, which is not read.\nUnpack it, or pack it with gzip or zstd.")
    if file.size < 4 and has_compressed_suffix(file):
        raise _damaged(file, "it is too short to be compressed")
    return kind


def has_compressed_suffix(file: DataFile) -> bool:
    return file.path.lower().endswith(SUFFIXES)


def unpack(file: DataFile) -> Iterator[bytes]:
    """The contents of any file, about 1 MB at a time, through all its members or frames."""
    kind = compression_of(file)
    if kind is None:
        yield from file.chunks()
        return
    compressed, size = file.open(), 0
    for chunk in (_gzip if kind == "gzip" else _zstd)(file, compressed):
        size += len(chunk)
        refuse_bomb(file, compressed.tell(), size)
        yield chunk


def refuse_bomb(file: DataFile, compressed: int, unpacked: int) -> None:
    if unpacked > max(ANY_RATIO_BYTES, MAX_RATIO * compressed):
        raise DataError(
            f"{file}: unpacks to more than {MAX_RATIO} times its size, as a decompression bomb does.\n"
            "If you trust it, store it uncompressed."
        )


def _gzip(file: DataFile, compressed: BinaryIO) -> Iterator[bytes]:
    from isal import igzip, isal_zlib

    try:
        with igzip.open(compressed) as stream:  # type: ignore[no-untyped-call]
            yield from iter(partial(stream.read, CHUNK_BYTES), b"")
    except EOFError:
        raise _damaged(file, "the gzip data is cut short") from None
    except (igzip.BadGzipFile, isal_zlib.error) as error:  # type: ignore[misc]
        raise _damaged(file, f"the gzip data is damaged ({error})") from None


def _zstd(file: DataFile, compressed: BinaryIO) -> Iterator[bytes]:
    import zstandard

    # The library's stream reader takes a truncated file for a whole one, so frames are followed here.
    decompressor = zstandard.ZstdDecompressor(max_window_size=1 << 31)
    frame, rest, chunk = decompressor.decompressobj(), b"", bytearray()
    while data := rest or compressed.read(_ZSTD_READ_BYTES):
        if frame.eof:
            frame = decompressor.decompressobj()
        try:
            chunk += frame.decompress(data)
        except zstandard.ZstdError as error:
            raise _damaged(file, f"the zstd data is damaged ({error})") from None
        rest = frame.unused_data
        while len(chunk) >= CHUNK_BYTES:
            yield bytes(chunk[:CHUNK_BYTES])
            del chunk[:CHUNK_BYTES]
    if not frame.eof:
        raise _damaged(file, "the zstd data is cut short")
    yield bytes(chunk)


def _damaged(file: DataFile, problem: str) -> DataError:
    return DataError(f"{file}: {problem}.\nCopy or download the file again.")
