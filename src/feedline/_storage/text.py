"""Text files of any compression, encoding and line ending, read as UTF-8 in bounded memory."""

import codecs
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from feedline._errors import DataError
from feedline._storage.compression import compression_of, unpack
from feedline._storage.data_file import DataFile
from feedline._storage.ranges import CHUNK_BYTES, Ranges
from feedline._storage.unpacked import Unpacked, Unpacker

USUAL_HEAD_BYTES = 1 << 16
NAME_THE_ENCODING = 'Save the file as UTF-8, or name its encoding: Excel on Western Windows writes encoding="cp1252".'

_CHUNK_CHARACTERS = 1 << 22
_BINARY = re.compile(r"PAR1\x15|(?:[^\n\0]{0,512}\0){2}")  # Parquet, or two zero bytes early in the first line.
# UTF-32 comes first, because its little-endian mark starts with that of UTF-16.
_BY_MARK = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}

# Bytes that do not decode become a lone surrogate, which is not valid UTF-8 either. So just their record fails.
_MARK = "feedline.mark"
codecs.register_error(_MARK, lambda error: ("\udcff", error.end))


@dataclass(frozen=True)
class TextFile:
    """A file's text as UTF-8."""

    content: Ranges
    start: int
    """Where the text starts in `content`, after any byte-order mark."""
    codec: str
    """The file's own encoding."""
    random_access_cost: str | None
    """Why `content` is a converted copy, which is expensive to read at random. None if it is the file itself."""

    def head(self) -> bytes:
        """The start of the text, from which a format detects its layout."""
        return _head(self.content)[self.start :]


def text_file(file: DataFile, encoding: str | None) -> TextFile:
    """Detects the encoding from the first 64 kB, or 1 MB if lines are long, once in a process."""
    text = _text_file(file, encoding)
    return replace(text, content=file) if file.is_remote and not text.random_access_cost else text  # Keeps its extents.


def line_chunks(file: DataFile, encoding: str | None, max_line: int) -> Iterator[tuple[int, bytes]]:
    """An uncompressed file's whole lines, a few MB at a time, each chunk after the number of its first line.

    Every line ends in "\\n". To bound memory, a chunk may end inside a line of more than `max_line` characters, which
    the caller must reject.
    """
    if compression_of(file) or b"\0" in (text := text_file(file, encoding)).head()[:4096]:
        raise DataError(f"{file}: not a text file.\nUnpack it, or save it as plain text.")
    line = 1
    with io.TextIOWrapper(text.content.open(), "utf-8-sig", "surrogateescape") as stream:
        while lines := stream.read(_CHUNK_CHARACTERS) + stream.readline(max_line + 1):
            try:  # Files that were joined with `cat` keep their byte-order marks.
                chunk = lines.removeprefix("\ufeff").replace("\n\ufeff", "\n").encode()
            except UnicodeEncodeError as error:  # At the first byte that was escaped because it did not decode.
                line += error.object.count("\n", 0, error.start)
                raise DataError(f"{file}, line {line}: not valid {text.codec.upper()}.\n{NAME_THE_ENCODING}") from None
            yield line, chunk
            line += chunk.count(b"\n")


@lru_cache(maxsize=1 << 14)
def _text_file(file: DataFile, encoding: str | None) -> TextFile:
    is_compressed, unpacked = compression_of(file) is not None, Unpacked(file)
    head = _head(file if not is_compressed else unpacked if unpacked.is_cached else Unpacker(lambda: unpack(file)))
    codec = codecs.lookup(_detect_encoding(head[:4096], encoding)).name.removesuffix("-sig")
    text = head.decode(codec, "replace")
    if _BINARY.match(text):
        raise DataError(
            f"{file}: not a text file.\nLeave it out, or read it with parquet(), arrow(), tar() or files()."
        )
    ends_in_returns = "\n" not in text and "\r" in text[: CHUNK_BYTES // 8]
    start = len(codecs.BOM_UTF8) if text.startswith("\ufeff") else 0
    if codec == "utf-8" and not ends_in_returns:
        return (
            TextFile(unpacked, start, codec, "is compressed") if is_compressed else TextFile(file, start, codec, None)
        )
    random_access_cost = (
        "has carriage returns for line ends" if ends_in_returns else f"is in {codec.upper()}, not UTF-8"
    )
    return TextFile(Unpacked(file, _recode, (codec, ends_in_returns), tag="_recode"), start, codec, random_access_cost)


def _head(content: Ranges) -> bytes:
    head = content.read(0, USUAL_HEAD_BYTES)
    return head if head.count(b"\n") >= 8 or len(head) < USUAL_HEAD_BYTES else content.read(0, CHUNK_BYTES)


def _recode(file: DataFile, codec: str, ends_in_returns: bool) -> Iterator[bytes]:
    for text in codecs.iterdecode(unpack(file), codec, _MARK):
        yield (text.replace("\r", "\n") if ends_in_returns else text).encode(errors="surrogatepass")


def require_encoding(name: str | None) -> None:
    try:
        b"\n".decode(name or "utf-8", "replace")
    except (LookupError, UnicodeError):
        raise ValueError(f'encoding must name a text encoding, such as "cp1252", not {name!r}.') from None


def _detect_encoding(head: bytes, declared: str | None = None) -> str:
    """The codec for a file that starts with `head`, which also drops its byte-order mark.

    A mark decides, then `declared`. UTF-16 without a mark shows in its zero bytes, and all else is taken for UTF-8.
    Code pages are never guessed: any bytes are valid in most of them, so a wrong guess would pass unseen.
    """
    for mark, encoding in _BY_MARK.items():
        if head.startswith(mark):
            return encoding
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if declared:
        name = codecs.lookup(declared).name  # With no mark, Python's decoders of these two need a byte order.
        return f"{name}-{'be' if even > odd else 'le'}" if name in ("utf-16", "utf-32") else declared
    if max(even, odd) > len(head) / 4 > 4 * min(even, odd):
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8"
