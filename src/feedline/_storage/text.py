"""Text files of any encoding and line ending, read as UTF-8 in bounded memory."""

import io
from collections.abc import Iterator

from feedline._errors import DataError, printable
from feedline._storage.data_file import DataFile
from feedline._storage.encoding import detect_encoding

_CHUNK_CHARACTERS = 1 << 22


def text_chunks(source: DataFile, *, encoding: str | None, max_line: int) -> Iterator[tuple[int, bytes]]:
    """Runs of whole lines, a few MB each, as UTF-8 with "\\n" for every line end, after their first line's number.

    To bound memory, a run ends inside a line that is longer than `max_line` characters. The caller must reject those.
    """
    path, head = source.path, source.read(0, 4096)
    codec = detect_encoding(head, encoding)
    if "\0" in head.decode(codec, "replace"):
        raise DataError(f"{printable(path)}: not a text file.\nUnpack it, or save it as plain text.")
    line = 1
    with io.TextIOWrapper(source.open(), encoding=codec, errors="surrogateescape") as file:
        try:
            while text := file.read(_CHUNK_CHARACTERS) + file.readline(max_line + 1):
                # Files that were joined with `cat` keep their byte-order marks.
                text = text.removeprefix("\ufeff").replace("\n\ufeff", "\n")
                chunk = text.encode()
                yield line, chunk
                line += chunk.count(b"\n")
        except UnicodeEncodeError as error:  # Bytes that did not decode were escaped, and so kept their place.
            line += error.object.count("\n", 0, error.start)
            raise _undecodable(f"{printable(path)}, line {line}", codec) from None
        except UnicodeError:
            raise _undecodable(printable(path), codec) from None


def _undecodable(place: str, codec: str) -> DataError:
    return DataError(
        f"{place}: not valid {codec.removesuffix('-sig').upper()}.\n"
        'Save the file as UTF-8, or name its encoding: Excel on Western Windows writes encoding="cp1252".'
    )
