"""A source's files and their format, shared by indexed and unindexed reading."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from feedline._errors import DataError, printable
from feedline._plan.keys import Ids
from feedline._records.needs import Needs
from feedline._sources.data_files import DataFiles
from feedline._sources.formats.format import Block, Format, MalformedError, Span
from feedline._storage import block_cache
from feedline._storage.background import background
from feedline._storage.paths import Paths
from feedline._storage.remote.tree import Options

BlockRows = tuple[Block, Sequence[int], Sequence[Span]]
"""Rows of one block in rising order, with their spans if the format has them."""

_MOST_GROWTH = 20  # Nearly all data grows by less than this factor when it is unpacked.


class FileSet(DataFiles):
    """Data files with the format that reads their records."""

    def __init__(self, format: Format, paths: Paths, options: Options, split: str | None = None) -> None:
        self.format = format
        super().__init__(format, paths, options, split)

    def read(
        self,
        ids: Ids,
        by_block: Callable[[Ids], Iterator[BlockRows]],
        locate: Callable[[int], str],
        needs: Needs | None,
    ) -> list[Any]:
        """The records with these ids. `by_block` gets the ids sorted, so that each block is read once, in order."""
        order, records = np.argsort(ids, kind="stable"), list[Any]()
        try:
            for group in by_block(ids[order]):
                records.extend(self.format.read_needed(*group, needs) if needs else self.format.read(*group))
        except MalformedError as error:
            raise DataError(f"{printable(locate(int(ids[order[len(records)]])))}: {error}") from None
        return records if (ids[1:] >= ids[:-1]).all() else [records[index] for index in np.argsort(order).tolist()]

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
