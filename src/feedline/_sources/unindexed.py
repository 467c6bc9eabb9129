"""The files of a format, read block by block with no index."""

from collections.abc import Iterator
from functools import cached_property, lru_cache, partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from feedline._plan.keys import Ids
from feedline._plan.steps import cut
from feedline._sources.file_set import FileSet, Run
from feedline._sources.formats.format import Block, Format
from feedline._sources.scans import counts, scanned
from feedline._sources.source import ROW_BITS, Unindexed
from feedline._storage.data_file import DataFile


class _Part(NamedTuple):
    """What a slice stands for: one of `sharers` equal cuts of a block's records."""

    block: Block
    nth: int = 0
    sharers: int = 1


class Slices(Unindexed):
    """Its blocks are slices of files, told from names and sizes alone, so that a listing is all it takes to start.

    What a slice holds shows when it is opened. The file's own blocks are dealt out over its slices: one each for plain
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
        return len(self._rows(part)) if (part := self._part(block)) else 0

    def name(self, block: int) -> str:
        return str(self._place(block)[0])

    def prefetch(self, ids: Ids) -> None:
        if self._set.is_remote:
            for number in dict.fromkeys((ids >> ROW_BITS).tolist()):
                self._set.prefetch(("slice", number), partial(self._block, number))

    def room_for(self, blocks: int) -> int:
        return self._set.room_for(blocks / max(len(self.sizes), 1))

    def read(self, ids: Ids) -> list[Any]:
        return self._set.read(ids, self._runs, self.locate)

    def locate(self, index: int) -> str:
        format, ((block, [row], spans),) = self._set.format, self._runs(np.array([index]))
        span = spans[0] if spans else None
        if span and block.start and block.file.is_remote:  # Counting the lines before it would fetch them.
            return f"{block.file.path}, the line at byte {span[0]}"
        before = sum(counts(format, each).lines for each in _blocks(format, block.file) if each.start < block.start)
        return f"{block.file.path}, {format.place(block.file, before + (span[2] if span else row), span)}"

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
        """The number of each file's first slice, and last the count."""
        sizes, steps = self._files
        return np.concatenate([[0], np.cumsum(-(-sizes // np.maximum(steps, 1)))])

    def _place(self, number: int) -> tuple[DataFile, int, int]:
        """A slice's file, its place there, and the file's number of slices."""
        file = int(self._firsts.searchsorted(number, "right")) - 1
        first, beyond = self._firsts[file : file + 2].tolist()
        return self._set.files[file], number - first, beyond - first

    def _part(self, number: int) -> _Part | None:
        return _part(self._set.format, *self._place(number))

    def _block(self, number: int) -> Block | None:
        return (part := self._part(number)) and part.block

    def _rows(self, part: _Part) -> range:
        return cut(counts(self._set.format, part.block).records, part.sharers, part.nth)

    def _runs(self, ids: Ids) -> Iterator[Run]:
        for number, run in groupby(ids.tolist(), lambda id: id >> ROW_BITS):
            part = self._part(number)
            assert part is not None
            offset = (self._rows(part).start if part.nth else 0) - (number << ROW_BITS)
            rows = [id + offset for id in run]
            yield part.block, rows, scanned(self._set.format, part.block, rows)[1]


@lru_cache(maxsize=1 << 12)
def _part(format: Format, file: DataFile, nth: int, slices: int) -> _Part | None:
    if not (blocks := _blocks(format, file)):
        return None
    if len(blocks) >= slices:
        own = cut(len(blocks), slices, nth)
        return _Part(Block(file, blocks[own[0]].start, blocks[own[-1]].stop))
    shared = ((nth + 1) * len(blocks) - 1) // slices
    sharers = cut(slices, len(blocks), shared)
    return _Part(blocks[shared], nth - sharers.start, len(sharers))


@lru_cache(maxsize=64)
def _blocks(format: Format, file: DataFile) -> list[Block]:
    return format.blocks(file)
