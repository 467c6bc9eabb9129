"""A source's token files, read by file and row. Shared by indexed and unindexed reading.

A file has one block for each 8 MiB, and its blocks are equal cuts of its records. So a listing is enough to tell the
blocks, and the files' headers are enough to tell their records.
"""

import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline._errors import DataError, printable
from feedline._pickling import without_cached
from feedline._plan.keys import Ids
from feedline._plan.order import by_value
from feedline._plan.steps import cut
from feedline._records.columns import Columns
from feedline._records.ragged import Ragged
from feedline._sources.data_files import DataFiles
from feedline._sources.tokens.documents import Documents, Spans, TokenFormat
from feedline._storage.background import background
from feedline._storage.paths import Paths
from feedline._storage.ranges import Range
from feedline._storage.remote.tree import Options

FIELD = "input_ids"
BLOCK_BYTES = 8 << 20

_MOST_OPEN = 1 << 12  # Each takes up to four of the 65,530 maps that Linux usually allows a process.


class TokenFiles(DataFiles):
    def __init__(self, format: TokenFormat, paths: Paths, options: Options, split: str | None = None) -> None:
        self.format = format
        super().__init__(format, paths, options, split)

    __getstate__ = without_cached

    def open(self, file: int) -> Documents:
        """The file's records, for a caller that goes through all files once and so should keep none open."""
        return self.format.open(self.files[file])

    def count(self, file: int) -> int:
        return len(self._opened()[file])

    def locate(self, file: int, row: int) -> str:
        return f"{self.files[file].path}, {self.format.record} {row}"

    def read(self, files: Ids, rows: Ids, spans: Spans | None = None) -> Columns:
        """Points into mapped files where it can, and else copies. `spans` are the records', if they are known."""
        opened, touched = self._opened(), np.bincount(files).nonzero()[0].tolist()
        if not all(opened[file].tokens.is_plain for file in touched):
            return Columns({FIELD: self._copied(files, rows)}, len(rows))
        for file in touched:
            self.files[file].require_unchanged()
        if spans is None:
            spans = np.empty_like(rows), np.empty_like(rows)
            for file, places in by_value(files):
                spans[0][places], spans[1][places] = opened[file].spans(rows[places])
        return Columns({FIELD: Ragged(opened.tokens, files, *spans, "list")}, len(rows))

    @cached_property
    def sizes(self) -> Ids:
        """Each file's bytes, with its sidecars'."""
        return np.array([file.size + sum(each.size for each in file.sidecars) for file in self.files], np.int64)

    @cached_property
    def first_blocks(self) -> Ids:
        """The number of each file's first block, followed by the total."""
        return np.concatenate([[0], np.cumsum(np.maximum(-(-self.sizes // BLOCK_BYTES), 1))])

    def block_edges(self, totals: Ids) -> Ids:
        """Shares out each file's total, of records or bytes, to its blocks: the sum before each, and then of all."""
        counts = np.diff(self.first_blocks)
        files = np.repeat(np.arange(len(counts)), counts)
        whole, rest = np.divmod(totals[files], counts[files])
        nth, before = np.arange(len(files)) - self.first_blocks[files], np.cumsum(totals) - totals
        return np.append(before[files] + whole * nth + rest * nth // counts[files], totals.sum())

    def file_of(self, block: int) -> int:
        return int(self.first_blocks.searchsorted(block, "right")) - 1

    def rows_of(self, block: int) -> range:
        first, beyond = self.first_blocks[(file := self.file_of(block)) : file + 2].tolist()
        return cut(self.count(file), beyond - first, block - first)

    def prefetch(self, blocks: Ids) -> None:
        """Finds the blocks' bytes and fetches them, both in the background."""

        def fetch(block: int) -> None:
            self.files[self.file_of(block)].within(*self._extents(block)).prefetch()

        for block in dict.fromkeys(blocks.tolist()) if self.is_remote else ():
            background.hint((self, block), partial(fetch, block))

    def cache_bytes(self, blocks: int) -> int:
        return min(blocks * int(self.sizes.sum()) // int(self.first_blocks[-1]), self.size) if self.is_remote else 0

    def _opened(self) -> "_Opened":
        if len(self._open) > _MOST_OPEN:
            vars(self).pop("_open", None)  # Its files are unmapped once no batch refers to them.
        return self._open

    @cached_property
    def _open(self) -> "_Opened":
        return _Opened(partial(TokenFiles.open, weakref.proxy(self)))

    def _extents(self, block: int) -> list[Range]:
        """The bytes of the block's tokens. They are only a hint, so damage to another record must not raise here."""
        documents, rows = self._opened()[self.file_of(block)], self.rows_of(block)
        with suppress(DataError):
            if rows:
                starts, lengths = documents.spans(np.array([rows[0], rows[-1]]))
                return [
                    (documents.tokens.byte_of(int(starts[0])), documents.tokens.byte_of(int(starts[1] + lengths[1])))
                ]
        return []

    def _copied(self, files: Ids, rows: Ids) -> Ragged:
        arrays, (which, starts, lengths) = dict[int, NDArray[Any]](), np.empty((3, len(rows)), np.int64)
        for file, of_file in by_value(files):
            documents = self._opened()[file]
            first, beyond = self.first_blocks[file : file + 2].tolist()
            for nth, chosen in by_value(((rows[of_file] + 1) * (beyond - first) - 1) // len(documents)):
                places = of_file[chosen]
                found, sizes = documents.spans(rows[places])
                values = documents.tokens.read_runs(found, sizes, *self._extents(first + nth))
                which[places], starts[places], lengths[places] = len(arrays), sizes.cumsum() - sizes, sizes
                arrays[len(arrays)] = self._as_integers(values, file, rows[places], sizes)
        return Ragged(arrays, which, starts, lengths, "list")

    def _as_integers(self, values: NDArray[Any], file: int, rows: Ids, lengths: Ids) -> NDArray[Any]:
        if np.can_cast(values.dtype, np.int64):
            return values.astype(values.dtype.newbyteorder("="), copy=False)
        with np.errstate(all="ignore"):
            wrong = np.flatnonzero((integers := values.astype(np.int64)) != values)
        for index in wrong[:1]:
            where = self.locate(file, int(rows[lengths.cumsum().searchsorted(index, "right")]))
            raise DataError(f"{printable(where)}: holds {values[index]}, which is no token id.\nName files of tokens.")
        return integers


class _Opened(dict[int, Documents]):
    """Files by number, each opened at its first read. Threads share it with no lock: a race only opens one twice."""

    def __init__(self, open_file: Callable[[int], Documents]) -> None:
        self._open_file = open_file
        self.tokens = _Tokens()

    def __missing__(self, file: int) -> Documents:
        if (documents := self._open_file(file)).tokens.is_plain:
            self.tokens.setdefault(file, documents.tokens.mapped)
        return self.setdefault(file, documents)


class _Tokens(dict[int, NDArray[Any]]):
    def __init__(self) -> None:
        with suppress(ImportError):
            from feedline._records import _rows

            self.opened = _rows.Opened(weakref.proxy(self))  # Spares `Pad` from opening each array for each batch.
