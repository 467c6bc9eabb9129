"""What the formats of text share."""

import codecs
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from feedline._sources.formats.format import Format, MalformedError, Span, cut_out
from feedline._storage.data_file import DataFile
from feedline._storage.text_file import TextFile, text_file

MAX_RECORD_BYTES = 128 << 20


@dataclass(frozen=True)
class TextFormat(Format):
    encoding: str | None = None

    def __post_init__(self) -> None:
        try:
            b"\n".decode(codecs.lookup(self.encoding or "utf-8").name, "replace")
        except LookupError:
            raise ValueError(f'encoding must name a text encoding, such as "cp1252", not {self.encoding!r}.') from None

    def obstacle(self, file: DataFile) -> str | None:
        return self._text(file).obstacle

    def _text(self, file: DataFile) -> TextFile:
        return text_file(file, self.encoding)

    def _bytes(self, file: DataFile, spans: Sequence[Span]) -> Iterator[bytes]:
        return cut_out(self._text(file).content, spans, MAX_RECORD_BYTES)


def decode(record: bytes) -> str:
    """Less a byte-order mark, which files that were joined with `cat` have in their middle."""
    try:
        return record.decode().removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        raise MalformedError(
            f"byte {error.start + 1} is not valid in the file's encoding, which is UTF-8 unless marked or named.\n"
            'Save the file as UTF-8, or name its encoding: Excel on Western Windows writes encoding="cp1252".'
        ) from None
