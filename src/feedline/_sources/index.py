"""How many records each block of some files holds and, but for tables, where each one lies."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from feedline._plan.keys import Ids
from feedline._sources.formats.format import SPAN, Block, Format, Span
from feedline._storage.build_together import Addition, Part, build_together
from feedline._storage.data_file import DataFile

PIECE_BYTES = 64 << 20

VERSION = 1  # Raise it when the layout changes, or what any format takes for a block or a record.
_PIECE_FILES = 256
_BLOCK = np.dtype([(name, "<i8") for name in ("file", "start", "stop", "records", "lines")])


class _Share(NamedTuple):
    """The blocks of a file that start in a range of bytes, or else all of them."""

    file: int
    starts: range | None


class Index:
    """Maps the index, after helping to build it if need be. It takes 16 bytes a record, in the page cache."""

    def __init__(self, format: Format, files: Sequence[DataFile], task: str) -> None:
        key = [VERSION, repr(format), [(file.path, file.stamp) for file in files]]
        arrays = build_together("indexes", key, plan=partial(_plan, format, files), task=task).arrays
        self._files = files
        self._blocks = arrays["blocks"].view(_BLOCK)
        self._spans = arrays["spans"].view(SPAN)
        self.block_starts: Ids = np.concatenate([[0], np.cumsum(self._blocks["records"])])
        self.block_starts.flags.writeable = False

    def __len__(self) -> int:
        return int(self.block_starts[-1])

    def block(self, number: int) -> Block:
        file, start, stop, _, _ = self._blocks.item(number)
        return Block(self._files[file], start, stop)

    def find(self, ids: Ids) -> tuple[list[int], list[int], list[Span]]:
        """Each record's block, its row in that block and, if the format has them, its span."""
        blocks = self.block_starts.searchsorted(ids, "right") - 1
        spans = self._spans[ids].tolist() if len(self._spans) else []
        return blocks.tolist(), (ids - self.block_starts[blocks]).tolist(), spans

    def files_of(self, blocks: list[int]) -> list[int]:
        return list(self._blocks["file"][blocks].tolist())

    def lines_before(self, block: int) -> int:
        """In the block's own file."""
        return int(self._lines_before[block])

    def records_by_file(self) -> list[int]:
        edges = self._blocks["file"].searchsorted(np.arange(len(self._files) + 1))
        return list(np.diff(self.block_starts[edges]).tolist())

    @cached_property
    def _lines_before(self) -> Ids:
        files, lines = self._blocks["file"], self._blocks["lines"]
        before: Ids = np.cumsum(lines) - lines
        return np.asarray(before - before[files.searchsorted(files)])


def _plan(format: Format, files: Sequence[DataFile]) -> list[Part]:
    """Cuts large files and gathers small ones, so that a piece is worth its lock and its file."""
    pieces: list[list[_Share]] = [[]]
    size = 0
    for number, file in enumerate(files):
        if file.size > PIECE_BYTES and format.is_divisible(file):
            shares = [_Share(number, range(start, start + PIECE_BYTES)) for start in range(0, file.size, PIECE_BYTES)]
        else:
            shares = [_Share(number, None)]
        for share in shares:
            if size >= PIECE_BYTES or len(pieces[-1]) >= _PIECE_FILES:
                pieces.append([])
                size = 0
            pieces[-1].append(share)
            size += file.size
    return [partial(_scan, format, files, shares) for shares in pieces]


def _scan(format: Format, files: Sequence[DataFile], shares: list[_Share]) -> Iterator[Addition]:
    blocks = []
    for number, starts in shares:
        for block in format.blocks(files[number]):
            if starts is None or block.start in starts:
                records = lines = 0
                for found in format.scan(block):
                    records, lines = records + found.records, lines + found.lines
                    yield "spans", found.spans.view(np.uint8)
                blocks.append((number, block.start, block.stop, records, lines))
    yield "spans", np.empty(0, np.uint8)
    yield "blocks", np.array(blocks, _BLOCK).view(np.uint8)
