"""The files of a format, read block by block with no index."""

from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache, partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from feedline._plan.keys import Ids
from feedline._plan.steps import cut
from feedline._records.needs import Needs
from feedline._sources.file_set import BlockRows, FileSet
from feedline._sources.formats.format import Block, Format
from feedline._sources.scans import counts, scanned
from feedline._sources.source import ROW_BITS, Narrowable, Unindexed
from feedline._storage.data_file import DataFile


class _Cut(NamedTuple):
    """A slice's records: one of `sharers` equal cuts of a block's records."""

    block: Block
    nth: int = 0
    sharers: int = 1


class Slices(Unindexed, Narrowable):
    """A stream's view of files. Its blocks are slices, planned from names and sizes, so a listing is enough.

    A slice's records are found when it is opened. The file's own blocks are dealt to its slices: one each for plain
    text, several where row groups are small. Where there are too few, neighbouring slices share one's records.
    """

    def __init__(self, files: FileSet) -> None:
        self._set = files

    @cached_property
    def sizes(self) -> Ids:
        sizes, steps = self._files
        files = np.repeat(np.arange(len(sizes)), np.diff(self._firsts))
        before = (np.arange(len(files)) - self._firsts[files]) * steps[files]
        return np.asarray(np.minimum(steps[files], sizes[files] - before))

    def count(self, block: int) -> int:
        return len(self._rows(share)) if (share := self._cut_of(block)) else 0

    def name(self, block: int) -> str:
        return str(self._find(block)[0])

    def prefetch(self, ids: Ids) -> None:
        if self._set.is_remote:
            for number in dict.fromkeys((ids >> ROW_BITS).tolist()):
                self._set.prefetch(("slice", number), partial(self._block, number))

    def cache_bytes(self, blocks: int) -> int:
        return self._set.cache_bytes(blocks / max(len(self.sizes), 1))

    def read(self, ids: Ids, needs: Needs | None = None) -> Sequence[Any]:
        return self._set.read(ids, self._by_block_released, self.locate, needs)

    def locate(self, index: int) -> str:
        format, ((block, [row], spans),) = self._set.format, self._by_block(np.array([index]))
        span = spans[0] if spans else None
        if span and block.start and block.file.is_remote:  # Counting the lines before it would fetch them.
            return f"{block.file.path}, the line at byte {span[0]}"
        before = sum(counts(format, each).lines for each in _blocks(format, block.file) if each.start < block.start)
        return f"{block.file.path}, {format.locate(block.file, before + (span[2] if span else row), span)}"

    def fingerprint(self) -> str:
        return self._set.fingerprint()

    def __getstate__(self) -> dict[str, Any]:
        return {"_set": self._set}

    @cached_property
    def _files(self) -> tuple[Ids, Ids]:
        """Each file's size, and that of its slices."""
        files, format = self._set.files, self._set.format
        sizes = np.array([file.size for file in files], np.int64)
        return sizes, np.array([format.slice_size(file) for file in files], np.int64)

    @cached_property
    def _firsts(self) -> Ids:
        """The number of each file's first slice, followed by the total."""
        sizes, steps = self._files
        return np.concatenate([[0], np.cumsum(-(-sizes // np.maximum(steps, 1)))])

    def _find(self, number: int) -> tuple[DataFile, int, int]:
        """A slice's file, its index in that file, and the file's number of slices."""
        file = int(self._firsts.searchsorted(number, "right")) - 1
        first, beyond = self._firsts[file : file + 2].tolist()
        return self._set.files[file], number - first, beyond - first

    def _cut_of(self, number: int) -> _Cut | None:
        return _cut_of(self._set.format, *self._find(number))

    def _block(self, number: int) -> Block | None:
        return (share := self._cut_of(number)) and share.block

    def _rows(self, share: _Cut) -> range:
        return cut(counts(self._set.format, share.block).records, share.sharers, share.nth)

    def _by_block(self, ids: Ids) -> Iterator[BlockRows]:
        for number, group in groupby(ids.tolist(), lambda id: id >> ROW_BITS):
            share = self._cut_of(number)
            assert share is not None
            offset = (self._rows(share).start if share.nth else 0) - (number << ROW_BITS)
            rows = [id + offset for id in group]
            yield share.block, rows, scanned(self._set.format, share.block, rows)[1]

    def _by_block_released(self, ids: Ids) -> Iterator[BlockRows]:
        for block, rows, spans in self._by_block(ids):
            yield block, rows, spans
            self._set.format.release(block, rows)


@lru_cache(maxsize=1 << 12)
def _cut_of(format: Format, file: DataFile, nth: int, slices: int) -> _Cut | None:
    if not (blocks := _blocks(format, file)):
        return None
    if len(blocks) >= slices:
        own = cut(len(blocks), slices, nth)
        return _Cut(Block(file, blocks[own[0]].start, blocks[own[-1]].stop))
    shared = ((nth + 1) * len(blocks) - 1) // slices
    sharers = cut(slices, len(blocks), shared)
    return _Cut(blocks[shared], nth - sharers.start, len(sharers))


@lru_cache(maxsize=64)
def _blocks(format: Format, file: DataFile) -> list[Block]:
    return format.blocks(file)
