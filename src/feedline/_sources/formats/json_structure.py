"""Following JSON's brackets without parsing it, to find records that do not keep to lines."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedline._errors import DataError
from feedline._sources.formats.format import Found
from feedline._storage.data_file import DataFile
from feedline._storage.ranges import CHUNK_BYTES
from feedline._storage.text import TextFile

_STEP = np.zeros(256, np.int8)
_STEP[list(b"[{")], _STEP[list(b"]}")] = 1, -1


class Marks(NamedTuple):
    """A chunk's bytes that are neither white space nor inside a string, with the depth before and after each."""

    offsets: NDArray[np.intp]
    values: NDArray[np.uint8]
    before: NDArray[np.int64]
    after: NDArray[np.int64]


class Extent(NamedTuple):
    """A range of a text's bytes, and the number of lines before it."""

    start: int
    stop: int
    line: int


class Structure:
    """Tracks the depth of brackets and the quotes of a text, chunk by chunk."""

    def __init__(self) -> None:
        self.depth = 0
        self._is_quoted = False
        self._is_escaped = False

    @classmethod
    def is_deeper(cls, text: bytes, limit: int) -> bool:
        structure = cls()
        chunks = (text[start : start + CHUNK_BYTES] for start in range(0, len(text), CHUNK_BYTES))
        return any(structure.follow(chunk).after.max(initial=0) > limit for chunk in chunks)

    def follow(self, chunk: bytes) -> Marks:
        if self._is_escaped and chunk.startswith((b"\\", b'"')):
            chunk = b"_" + chunk[1:]
        plain = chunk.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        data = np.frombuffer(plain, np.uint8)
        is_quoted = np.logical_xor.accumulate(data == ord('"')) ^ self._is_quoted
        offsets = np.flatnonzero((data > ord(" ")) & (~is_quoted | (data == ord('"'))))
        values = data[offsets]
        after = self.depth + np.cumsum(_STEP[values], dtype=np.int64)
        self._is_escaped, self._is_quoted = plain.endswith(b"\\"), bool(is_quoted[-1])
        self.depth = int(after[-1]) if len(after) else self.depth
        return Marks(offsets, values, after - _STEP[values], after)


def scan_values(file: DataFile, text: TextFile, opener: str, within: Extent | None = None) -> Iterator[Found]:
    """The items of an array if `opener` is "[", else the objects of a row of them."""
    position, stop, line = within or (text.start, None, 0)
    structure, was_between = Structure(), np.ones(1, np.bool_)
    starts = lines = np.empty(0, np.int64)  # They keep a record that has begun for the chunk in which it ends.
    outer = np.empty(0, np.int64)  # The lines of the first three brackets that lie inside no other.
    for chunk in text.content.chunks(position, stop):
        offsets, values, before, after = structure.follow(chunk)
        line_ends = np.flatnonzero(np.frombuffer(chunk, np.uint8) == ord("\n"))
        is_comma = values == ord(",")
        if (is_stray := (before == 0) & (values != ord(opener)) & ~is_comma).any():
            number = line + line_ends.searchsorted(offsets[is_stray.argmax()]) + 1
            raise _unbalanced(f"{file}, line {number}", "text outside the brackets that hold the records")
        if opener == "[":
            brackets = offsets[(before == 0) != (after == 0)][: 3 - len(outer)]
            outer = np.concatenate([outer, line + line_ends.searchsorted(brackets)])
            if len(outer) == 3 and outer[0] == outer[1] < outer[2]:
                raise DataError(
                    f"{file}, line {outer[2] + 1}: a second array follows one that fills a long line, so either the "
                    "arrays or their items could be the records.\nWrite one object a line, or join the arrays."
                )
            is_between = np.concatenate([was_between, (before == 0) | (after == 0) | (is_comma & (before == 1))])
            begun, ended = offsets[is_between[:-1] & ~is_between[1:]], offsets[~is_between[:-1] & is_between[1:]]
            was_between = is_between[-1:]
        else:
            begun, ended = offsets[(before == 0) & (after == 1)], offsets[(before == 1) & (after == 0)] + 1
        starts = np.concatenate([starts, position + begun])
        lines = np.concatenate([lines, line + line_ends.searchsorted(begun)])
        yield Found.at(starts[: len(ended)], position + ended, lines[: len(ended)], lines=len(line_ends))
        starts, lines = starts[len(ended) :], lines[len(ended) :]
        position, line = position + len(chunk), line + len(line_ends)
    if structure.depth:
        number = (lines[0] if len(lines) else line) + 1
        raise _unbalanced(f"{file}, line {number}", "the JSON is cut short, or a bracket or a quote is not closed")


def _unbalanced(where: str, problem: str) -> DataError:
    return DataError(f"{where}: {problem}.\nFix the file, or write it with one record a line.")
