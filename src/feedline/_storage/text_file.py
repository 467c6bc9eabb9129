"""A text file as UTF-8 with line feeds, however it is packed and encoded."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from feedline._errors import DataError
from feedline._storage.compression import compression_of, unpack
from feedline._storage.data_file import DataFile
from feedline._storage.encoding import detect_encoding
from feedline._storage.ranges import CHUNK_BYTES, Ranges
from feedline._storage.unpacked import Unpacked, Unpacker

USUAL_HEAD_BYTES = 1 << 16
_BINARY = re.compile(r"PAR1\x15|(?:[^\n\0]{0,512}\0){2}")  # Parquet, or two zero bytes early in the first line.

# Bytes that do not decode become a lone surrogate, which is not valid UTF-8 either. So just their record fails.
_MARK = "feedline.mark"
codecs.register_error(_MARK, lambda error: ("\udcff", error.end))


@dataclass(frozen=True)
class TextFile:
    content: Ranges
    start: int
    """Where the text starts in `content`, after any byte-order mark."""
    obstacle: str | None
    """Why `content` is not the file itself."""

    def head(self) -> bytes:
        """The start of the text, from which a format tells its layout."""
        return _head(self.content)[self.start :]


def text_file(file: DataFile, encoding: str | None) -> TextFile:
    """Reads the first 64 kB, or 1 MB of long lines, once in a process."""
    text = _text_file(file, encoding)
    return replace(text, content=file) if file.is_remote and not text.obstacle else text  # With these extents.


@lru_cache(maxsize=1 << 14)
def _text_file(file: DataFile, encoding: str | None) -> TextFile:
    is_packed, unpacked = compression_of(file) is not None, Unpacked(file)
    head = _head(file if not is_packed else unpacked if unpacked.is_cached else Unpacker(lambda: unpack(file)))
    codec = codecs.lookup(detect_encoding(head[:4096], encoding)).name.removesuffix("-sig")
    text = head.decode(codec, "replace")
    if _BINARY.match(text):
        raise DataError(
            f"{file}: not a text file.\nLeave it out, or read it with parquet(), arrow(), tar() or files()."
        )
    ends_in_returns = "\n" not in text and "\r" in text[: CHUNK_BYTES // 8]
    start = len(codecs.BOM_UTF8) if text.startswith("\ufeff") else 0
    if codec == "utf-8" and not ends_in_returns:
        return TextFile(unpacked, start, "is compressed") if is_packed else TextFile(file, start, None)
    obstacle = "has carriage returns for line ends" if ends_in_returns else f"is in {codec.upper()}, not UTF-8"
    return TextFile(Unpacked(file, _recode, (codec, ends_in_returns), tag="_recode"), start, obstacle)


def _head(content: Ranges) -> bytes:
    head = content.read(0, USUAL_HEAD_BYTES)
    return head if head.count(b"\n") >= 8 or len(head) < USUAL_HEAD_BYTES else content.read(0, CHUNK_BYTES)


def _recode(file: DataFile, codec: str, ends_in_returns: bool) -> Iterator[bytes]:
    for text in codecs.iterdecode(unpack(file), codec, _MARK):
        yield (text.replace("\r", "\n") if ends_in_returns else text).encode(errors="surrogatepass")
