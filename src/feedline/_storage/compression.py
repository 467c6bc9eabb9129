"""Compressed files, recognised by their first bytes, and the limit on what they unpack to."""

import re
from collections.abc import Iterator
from functools import lru_cache

from feedline._errors import DataError
from feedline._storage import decompressors
from feedline._storage.data_file import DataFile

FIRST_SUFFIXES = (".gz", ".gzip", ".zst", ".zstd")
"""Those that release 0.1.0 read, which decide what a folder's records are."""
SUFFIXES = (*FIRST_SUFFIXES, ".bz2", ".xz", ".zip")
MAX_RATIO = 500
ANY_RATIO_BYTES = 256 << 20

_MAGIC = re.compile(
    rb"(?P<gzip>\x1f\x8b)|(?P<zstd>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)"
    rb"|(?P<bzip2>BZh\d(?:1AY&SY|\x17rE8P\x90))|(?P<xz>\xfd7zXZ\0)|(?P<zip>PK\x03\x04|PK\x05\x06\0{16})"
    rb"|(?P<lz4>\x04\x22\x4d\x18)|(?P<lfs>version https://git-lfs)"
)
_DECOMPRESSORS = {
    "gzip": decompressors.gzip,
    "zstd": decompressors.zstd,
    "bzip2": decompressors.bzip2,
    "xz": decompressors.xz,
    "zip": decompressors.zip_member,
}


@lru_cache(maxsize=1 << 14)
def compression_of(file: DataFile) -> str | None:
    """Its name, such as "gzip", or None. Raises for the kinds of compression that are not read."""
    match = _MAGIC.match(file.read(0, 32))
    kind = match and match.lastgroup
    if kind == "lfs":
        raise DataError(f"{file}: a Git LFS pointer, not the data.\nRun `git lfs pull`.")
    if kind == "zip" and file.path.lower().endswith((".xlsx", ".xlsm", ".ods")):
        raise DataError(f"{file}: a spreadsheet's workbook, which is not read.\nSave the sheet as CSV.")
    if kind and kind not in _DECOMPRESSORS:
        raise DataError(f"{file}: packed with {kind}, which is not read.\nUnpack it, or pack it with gzip or zstd.")
    if file.size < 4 and has_compressed_suffix(file):
        raise decompressors.damaged(file, "it is too short to be compressed")
    return kind


def has_compressed_suffix(file: DataFile) -> bool:
    return file.path.lower().endswith(SUFFIXES)


class UnpackingMemoryError(DataError, MemoryError):
    """Also a `MemoryError`, so that no record is skipped for it: another rank may have the memory."""


def unpack(file: DataFile) -> Iterator[bytes]:
    """The contents of any file, about 1 MB at a time, through all its members or frames."""
    kind = compression_of(file)
    if kind is None:
        yield from file.chunks()
        return
    compressed, size = file.open(file.size), 0
    try:
        for chunk in _DECOMPRESSORS[kind](file, compressed):
            size += len(chunk)
            refuse_bomb(file, compressed.tell(), size)
            yield chunk
    except MemoryError:  # An LZMA header may ask for a dictionary of gigabytes.
        raise UnpackingMemoryError(
            f"{file}: unpacking it needs more memory than this process may have, or it is damaged.\n"
            "Unpack it yourself, or copy or download it again."
        ) from None


def refuse_bomb(file: DataFile, compressed: int, unpacked: int) -> None:
    if unpacked > max(ANY_RATIO_BYTES, MAX_RATIO * compressed):
        raise DataError(
            f"{file}: unpacks to more than {MAX_RATIO} times its size, as a decompression bomb does.\n"
            "If you trust it, store it uncompressed."
        )
