"""The base of the text formats."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from feedline._sources.formats.format import Block, Format, MalformedError, Span, cut_out
from feedline._storage.data_file import DataFile
from feedline._storage.text import NAME_THE_ENCODING, USUAL_HEAD_BYTES, TextFile, require_encoding, text_file
from feedline._storage.unpacked import Unpacked

MAX_RECORD_BYTES = 128 << 20


@dataclass(frozen=True)
class TextFormat(Format):
    encoding: str | None = None

    def __post_init__(self) -> None:
        require_encoding(self.encoding)

    def random_access_cost(self, file: DataFile) -> str | None:
        return self._text(file).random_access_cost

    def unpacked_bytes(self, file: DataFile) -> int:
        content = self._text(head_of(file) if self.may_divide(file) else file).content
        return content.size() if isinstance(content, Unpacked) else 0

    def _text(self, file: DataFile) -> TextFile:
        return text_file(file, self.encoding)

    def _bytes(self, block: Block, spans: Sequence[Span]) -> Iterator[bytes]:
        return cut_out(self._text(self._narrowed(block)).content, spans, MAX_RECORD_BYTES)


def head_of(file: DataFile) -> DataFile:
    return file.within((0, USUAL_HEAD_BYTES))


def decode(record: bytes) -> str:
    """The record's text without a byte-order mark, which files that were joined with `cat` have in their middle."""
    try:
        return record.decode().removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        raise MalformedError(
            f"byte {error.start + 1} is not valid in the file's encoding, which is UTF-8 unless marked or named.\n"
            + NAME_THE_ENCODING
        ) from None
