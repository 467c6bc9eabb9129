"""Flat files of tokens, cut after each end-of-text token or into rows of one length."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from feedline._errors import DataError
from feedline._plan.keys import Ids
from feedline._sources.tokens.documents import VERSION, Documents, Spans, TokenFormat
from feedline._sources.tokens.headers import array_in
from feedline._storage.build_together import Append, Part, build_together
from feedline._storage.data_file import DataFile
from feedline._storage.file_array import FileArray

_PART_TOKENS, _SCANNED_AT_ONCE = 1 << 25, 1 << 22


@dataclass(frozen=True)
class FlatDocuments(TokenFormat):
    dtype: str | None
    eos: int
    tag = "FlatDocuments"
    suffixes = (".bin", ".npy")
    scans = True

    def open(self, file: DataFile) -> Documents:
        return _Ended(array_in(file, self.dtype).tokens, self.eos)


@dataclass(frozen=True)
class FlatRows(TokenFormat):
    dtype: str | None
    length: int | None
    tag = "FlatRows"
    suffixes = (".bin", ".npy")
    record = "row"

    def open(self, file: DataFile) -> Documents:
        tokens, width = array_in(file, self.dtype)
        if self.length is None and width is None:
            raise DataError(
                f"{file}: holds one run of tokens, and nothing says where its records end.\n"
                "Pass eos= for documents that end in that token, or length= for rows."
            )
        return _Rows(tokens, self.length or width or 1)


@dataclass(frozen=True)
class _Rows(Documents):
    """Tokens that fill no last row are in no record."""

    tokens: FileArray
    length: int

    def __len__(self) -> int:
        return self.tokens.count // self.length

    def _spans(self, rows: Ids) -> Spans:
        return rows * self.length, np.full_like(rows, self.length)


class _Ended(Documents):
    """Each document ends in `eos`, or with the file. One stored scan finds them, and takes 8 bytes for each."""

    def __init__(self, tokens: FileArray, eos: int) -> None:
        self.tokens, self._eos, file = tokens, eos, tokens.file
        key = ["document ends", VERSION, file.identity, tokens.dtype.str, eos]
        self._ends = build_together("indexes", key, plan=self._plan, task=f"indexing {file}").arrays["ends"]
        if tokens.count and not len(self._ends):
            raise DataError(
                f"{file}: read as {tokens.dtype.name}, none of its {tokens.count:,} tokens is {eos}.\n"
                "Pass the eos= and dtype= that it was written with, or length= for rows."
            )

    def __len__(self) -> int:
        return len(self._ends) + bool(len(self._ends) and self._ends[-1] < self.tokens.count)

    def _spans(self, rows: Ids) -> Spans:
        last = len(self._ends) - 1
        starts = np.where(rows > 0, self._ends[rows - 1], 0)
        return starts, np.where(rows > last, self.tokens.count, self._ends[np.minimum(rows, last)]) - starts

    def _plan(self) -> list[Part]:
        return [partial(self._scan, start) for start in range(0, max(self.tokens.count, 1), _PART_TOKENS)]

    def _scan(self, first: int) -> Iterator[Append]:
        for start in range(first, min(first + _PART_TOKENS, max(self.tokens.count, 1)), _SCANNED_AT_ONCE):
            yield "ends", start + 1 + np.flatnonzero(self.tokens.read(start, start + _SCANNED_AT_ONCE) == self._eos)
