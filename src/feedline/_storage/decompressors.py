"""Each kind of compression as a generator of chunks. All take bounded memory, and notice a file that is cut short."""

from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from typing import IO, Any

from feedline._errors import DataError, shortened
from feedline._storage.data_file import DataFile
from feedline._storage.ranges import CHUNK_BYTES
from feedline._storage.walk import is_junk

_MAX_WINDOW_BYTES = 1 << 31
_UNCAPPED_READ_BYTES = 1 << 11  # For zstd and a zip's LZMA, whose output is at most 32,768 times their input.
_READ_BYTES = 1 << 16
_ENCRYPTED = 1  # A flag of a zip's member.


def gzip(file: DataFile, compressed: IO[bytes]) -> Iterator[bytes]:
    from isal import igzip, isal_zlib

    try:
        with igzip.open(compressed) as stream:  # type: ignore[no-untyped-call]
            yield from iter(partial(stream.read, CHUNK_BYTES), b"")
    except EOFError:
        raise damaged(file, "the gzip data is cut short") from None
    except (igzip.BadGzipFile, isal_zlib.error) as error:  # type: ignore[misc]
        raise damaged(file, f"the gzip data is damaged ({error})") from None


def zstd(file: DataFile, compressed: IO[bytes]) -> Iterator[bytes]:
    import zstandard

    # The library's stream reader takes a truncated file for a whole one, so frames are followed here.
    decompressor = zstandard.ZstdDecompressor(max_window_size=_MAX_WINDOW_BYTES)
    frame, rest, chunk = decompressor.decompressobj(), b"", bytearray()
    while data := rest or compressed.read(_UNCAPPED_READ_BYTES):
        if frame.eof:
            frame = decompressor.decompressobj()
        try:
            chunk += frame.decompress(data)
        except zstandard.ZstdError as error:
            raise damaged(file, f"the zstd data is damaged ({error})") from None
        rest = frame.unused_data
        while len(chunk) >= CHUNK_BYTES:
            yield bytes(chunk[:CHUNK_BYTES])
            del chunk[:CHUNK_BYTES]
    if not frame.eof:
        raise damaged(file, "the zstd data is cut short")
    yield bytes(chunk)


def bzip2(file: DataFile, compressed: IO[bytes]) -> Iterator[bytes]:
    import bz2

    return _streams(file, compressed, "bzip2", bz2.BZ2Decompressor, OSError)


def xz(file: DataFile, compressed: IO[bytes]) -> Iterator[bytes]:
    import lzma

    start = partial(lzma.LZMADecompressor, lzma.FORMAT_XZ, memlimit=_MAX_WINDOW_BYTES)
    return _streams(file, compressed, "xz", start, lzma.LZMAError)


def zip_member(file: DataFile, compressed: IO[bytes]) -> Iterator[bytes]:
    """The archive's one file. Its name is only ever text."""
    import lzma
    import zipfile
    import zlib

    try:
        with zipfile.ZipFile(compressed) as archive:
            member = copy(_only_member(file, archive.infolist()))
            method = member.compress_type
            if method == zipfile.ZIP_BZIP2:  # zipfile would unpack 4 kB to gigabytes at once. It has its own checksums.
                member.compress_type, member.file_size, member.CRC = zipfile.ZIP_STORED, member.compress_size, None
            stream: Any = archive.open(member)
            size = _UNCAPPED_READ_BYTES if method == zipfile.ZIP_LZMA else CHUNK_BYTES
            yield from bzip2(file, stream) if method == zipfile.ZIP_BZIP2 else iter(partial(stream.read1, size), b"")
    except DataError:
        raise
    except NotImplementedError:
        raise DataError(
            f"{file}: the zip uses a method that Python does not read, such as Deflate64.\nUnpack it with 7-Zip."
        ) from None
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError, OverflowError) as error:
        raise damaged(file, f"the zip is damaged or cut short ({shortened(str(error)) or 'it ends early'})") from None


def damaged(file: DataFile, problem: str) -> DataError:
    return DataError(f"{file}: {problem}.\nCopy or download the file again.")


def _streams(
    file: DataFile, compressed: IO[bytes], kind: str, start: Callable[[], Any], fault: type[Exception]
) -> Iterator[bytes]:
    """`bz2.open` and `lzma.open` end in silence at a later stream that is damaged, or that follows padding."""
    stream, rest = start(), b""
    while (has_more := not (stream.eof or stream.needs_input)) or (rest := rest or compressed.read(_READ_BYTES)):
        if stream.eof:
            if not (rest := rest.lstrip(b"\0")):
                continue
            stream = start()
        try:
            chunk = stream.decompress(b"" if has_more else rest, CHUNK_BYTES)
        except fault as error:
            raise damaged(file, f"the {kind} data is damaged ({error})") from None
        rest = stream.unused_data
        yield chunk
    if not stream.eof:
        raise damaged(file, f"the {kind} data is cut short")


def _only_member(file: DataFile, members: list[Any]) -> Any:
    """Leaves out folders, and litter such as a Mac's `__MACOSX/._a.csv` and `.DS_Store`."""
    files = [member for member in members if _is_data(member.filename.replace("\\", "/").split("/"))]
    if len(files) != 1:
        names = shortened(", ".join(member.filename for member in files[:3]) + ", ..." * (len(files) > 3))
        held = f"{len(files):,} files ({names})" if files else "no file"
        raise DataError(f"{file}: the zip holds {held}, and only a zip of one is read.\nUnpack it, or leave it out.")
    if files[0].flag_bits & _ENCRYPTED:
        raise DataError(f"{file}: the zip is encrypted.\nUnpack it with its password.")
    if files[0].header_offset < 0:
        raise damaged(file, "the zip is damaged (its file lies before its start)")
    return files[0]


def _is_data(path: list[str]) -> bool:
    return bool(path[-1]) and not any(is_junk(name) for name in path if name not in (".", ".."))
