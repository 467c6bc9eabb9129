"""A source's files and their format, shared by indexed and unindexed reading."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from feedline._errors import DataError, printable
from feedline._log import announce, report
from feedline._plan.keys import Ids
from feedline._records.columns import Columns
from feedline._records.needs import Needs
from feedline._sources.data_files import DataFiles
from feedline._sources.formats.format import Block, Doubt, Format, MalformedError, Span
from feedline._storage import block_cache
from feedline._storage.background import background
from feedline._storage.data_file import DataFile
from feedline._storage.paths import Paths
from feedline._storage.remote.tree import Options

BlockRows = tuple[Block, Sequence[int], Sequence[Span]]
"""Rows of one block in rising order, with their spans if the format has them."""

_DOUBTS_SAID = 3  # By each process. One option most often serves for all the files.
_MOST_GROWTH = 20  # Nearly all data grows by less than this factor when it is unpacked.


class FileSet(DataFiles):
    """Data files with the format that reads their records."""

    def __init__(self, format: Format, paths: Paths, options: Options, split: str | None = None) -> None:
        self.format = format
        super().__init__(format, paths, options, split)
        is_one_folder = self.origin == printable(self.root.removesuffix("/"))
        self.format = format.for_files(self.root, self.files, is_one_folder)

    def read(
        self,
        ids: Ids,
        by_block: Callable[[Ids], Iterator[BlockRows]],
        locate: Callable[[int], str],
        needs: Needs | None,
    ) -> Sequence[Any]:
        """The records with these ids. `by_block` gets the ids sorted, so that each block is read once, in order."""
        order = np.argsort(ids, kind="stable")

        def as_asked(items: list[Any]) -> list[Any]:
            return items if (ids[1:] >= ids[:-1]).all() else [items[index] for index in np.argsort(order).tolist()]

        if needs and (name := self.format.sole_field) is not None:
            with suppress(MalformedError):  # Reading row by row finds the one at fault.
                parts = (self.format.read_field(block, rows) for block, rows, _ in by_block(ids[order]))
                return Columns({name: as_asked(list(chain.from_iterable(parts)))}, len(ids))
        return as_asked(self._records(by_block(ids[order]), lambda index: locate(int(ids[order[index]])), needs))

    def warn_of(self, doubts: list[tuple[DataFile, Doubt]]) -> None:
        """Says what an index's scans doubted, once for this source and the copies that workers get."""
        if new := [(file, doubt) for file, doubt in doubts if file.path not in self._doubted]:
            self._doubted.update(file.path for file, _ in new)
            (file, doubt), more = new[0], f" {len(new):,} files are like this." * (len(new) > 1)
            announce(f"{file}, line {doubt.place + 1}: {doubt.text}{more}")

    def trust(self) -> None:
        """Silences all doubts, where the user has said how the files are meant. No key or fingerprint changes."""
        self._doubted.update(file.path for file in self.files)

    def prefetch(self, key: object, find: Callable[[], Block | None]) -> None:
        """Finds a block and fetches it, both in the background, since either may take a request."""

        def fetch() -> None:
            if block := find():
                self.format.fetch(block)

        background.hint((self, key), fetch)

    def cache_bytes(self, share: float) -> int:
        """Estimates the block cache's bytes for this share of the blocks. Unpacks a file only if they may not fit."""
        stored = int(self.size * min(share, 1))
        if stored * _MOST_GROWTH > block_cache.capacity():
            usual = sorted(self.files, key=lambda file: file.size)[len(self.files) // 2]
            if usual.size and (unpacked := self.format.unpacked_bytes(usual)):
                return stored * unpacked // usual.size
        return stored if self.is_remote else 0

    @cached_property
    def _doubted(self) -> set[str]:
        """The files that need no further warning. As a cached property, it stays out of users' cache keys."""
        return set()

    def _records(self, groups: Iterator[BlockRows], locate: Callable[[int], str], needs: Needs | None) -> list[Any]:
        records: list[Any] = []
        for block, rows, spans in groups:
            first, fault = len(records), None
            try:
                records.extend(
                    self.format.read_needed(block, rows, spans, needs)
                    if needs
                    else self.format.read(block, rows, spans)
                )
            except MalformedError as error:
                fault = error
            is_news = len(self._doubted) < _DOUBTS_SAID and block.file.path not in self._doubted
            if is_news and (doubt := self.format.doubt(block, rows, records[first:])):
                self._doubted.add(block.file.path)
                report(f"{printable(locate(first + doubt.place))}: {doubt.text}")
            if fault:
                raise DataError(f"{printable(locate(len(records)))}: {fault}")
        return records
