"""The source behind every format that has many records in a file."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from copy import copy
from functools import cached_property, partial
from itertools import groupby
from typing import Any

import numpy as np

from feedline._errors import printable
from feedline._plan.keys import Ids
from feedline._records.needs import Needs
from feedline._sources import published
from feedline._sources.file_set import BlockRows, FileSet
from feedline._sources.formats.format import VERSION, Format, Span
from feedline._sources.index import Index
from feedline._sources.scans import scanned
from feedline._sources.source import BlockSource, Narrowable, Unindexed
from feedline._sources.unindexed import Slices
from feedline._storage.data_file import DataChangedError
from feedline._storage.paths import PathLike, Paths
from feedline._storage.remote.tree import Options

_SAMPLED_FILES = 32


class IndexedSource(BlockSource, Narrowable):
    """The records of files, in the order of their relative paths.

    Making one lists the files. The index is built or mapped when it is first needed, and is left out of a pickle.
    """

    def __init__(
        self,
        format: Format,
        paths: Paths,
        index: PathLike | None = None,
        options: Options = None,
        split: str | None = None,
        *,
        trusted: bool = False,
    ) -> None:
        self.file_set = FileSet(format, paths, options, split)
        if trusted:
            self.file_set.trust()
        self._options = options
        self._published = None if index is None else published.find(index, options)
        self._mapped: Index | None = None

    @property
    def counts_by_scanning(self) -> bool:
        return self._published is None

    def __len__(self) -> int:
        return len(self._index)

    def read(self, ids: Ids, needs: Needs | None = None) -> Sequence[Any]:
        self.prefetch(ids)  # Fetches the blocks in parallel even if no loader has prefetched them.
        return self.file_set.read(ids, self._by_block, self.locate, needs)

    def only(self, needs: Needs) -> "IndexedSource | None":
        if (format := self.file_set.format.only(needs)) is None:
            return None
        narrowed = copy(self)
        narrowed.file_set = copy(self.file_set)
        narrowed.file_set.format = format
        return narrowed

    def prefetch(self, ids: Ids) -> None:
        if self.file_set.is_remote:
            for number in dict.fromkeys(self._index.find(ids)[0]):
                self.file_set.prefetch(number, partial(self._index.block, number))

    @property
    def remote_bytes(self) -> float:
        return self.file_set.size / max(len(self), 1) if self.file_set.is_remote else 0

    def locate(self, index: int) -> str:
        [number], rows, spans = self._index.find(np.array([range(len(self))[index]]))
        file = self._index.block(number).file
        span = next(iter(spans if self._index.has_spans else self._scanned(number, rows)), None)
        line = self._index.lines_before(number) + (span[2] if span else rows[0])
        return f"{file.path}, {self.file_set.format.locate(file, line, span)}"

    def records_by_file(self) -> list[tuple[str, int]]:
        return list(zip((file.path for file in self.file_set.files), self._index.records_by_file(), strict=True))

    def fingerprint(self) -> str:
        return self.file_set.fingerprint(self._index.records_by_file())

    def stamp(self) -> str:
        """Hashes the options and the files' stamps. Costs one `stat` for each local file, and needs no index."""
        return self.file_set.stamp(VERSION, self.file_set.format.key)

    @cached_property
    def random_access_cost(self) -> str | None:
        """Why random access is expensive, judged by a few evenly spaced files."""
        for file in self.file_set.files[:: -(-len(self.file_set.files) // _SAMPLED_FILES)]:
            if random_access_cost := "is remote" if file.is_remote else self.file_set.format.random_access_cost(file):
                return f"{printable(file.path.removeprefix(self.file_set.root))} {random_access_cost}"
        return None

    def block_starts(self) -> Ids:
        return self._index.block_starts

    def cache_bytes(self, blocks: int) -> int:
        return self.file_set.cache_bytes(blocks / max(len(self.block_starts()) - 1, 1))

    def unindexed(self) -> Unindexed:
        return Slices(self.file_set)

    def write_index(self, path: PathLike, executor: Executor | None, options: Options) -> int:
        """Publishes the index at `path`, and returns the number of records."""
        return published.write(self.file_set, path, executor, self._options if options is None else options)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_mapped": None}

    @property
    def _index(self) -> Index:
        # Threads that race here share the work as processes do, so there is no lock for a fork to copy.
        if self._mapped is None:
            self._mapped = (
                published.read(self.file_set, self._published) if self._published else Index.of(self.file_set)
            )
            self.file_set.warn_of(self._mapped.doubts())
        return self._mapped

    def _by_block(self, ids: Ids) -> Iterator[BlockRows]:
        index, done = self._index, 0
        blocks, rows, spans = index.find(ids)
        for _, group in groupby(
            index.files_of(blocks) if index.has_spans and self.file_set.format.reads_by_span else blocks
        ):
            part = slice(done, done := done + len(list(group)))
            found = spans[part] if index.has_spans else self._scanned(blocks[part.start], rows[part])
            yield index.block(blocks[part.start]), rows[part], found

    def _scanned(self, number: int, rows: list[int]) -> list[Span]:
        block, planned = self._index.block(number), self._index.records_in(number)
        counts, spans = scanned(self.file_set.format, block, rows)
        if counts.records != planned:
            raise DataChangedError(
                f"{block.file}: a block holds {counts.records} records, and the index says {planned}.\n"
                "Write the index again with write_index()."
            )
        return spans
