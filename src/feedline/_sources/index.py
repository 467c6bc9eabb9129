"""How many records each block of some files holds and, for local text and archives, where each one lies."""

import json
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from feedline._log import announce
from feedline._plan.keys import Ids
from feedline._sources.file_set import FileSet
from feedline._sources.formats.format import SPAN, VERSION, Block, Doubt, Format, Span
from feedline._sources.scans import counts
from feedline._storage.background import DaemonPool
from feedline._storage.build_together import Append, Part, build_together
from feedline._storage.cache_quota import in_units
from feedline._storage.data_file import DataFile
from feedline._storage.progress import Progress

PART_BYTES = 64 << 20
BLOCK = np.dtype([(name, "<i8") for name in ("file", "start", "stop", "records", "lines")])

_PART_FILES = 256
_PARTS_AT_ONCE, _BLOCKS_AT_ONCE = 4, 8
_WORTH_PUBLISHING = 10**10


class _FileRange(NamedTuple):
    """The blocks of a file that start in a range of bytes, or else all of them."""

    number: int
    file: DataFile
    starts: range | None


class Index:
    """The mapped index of a `FileSet`, which every process that needs it helps to build. A span takes 16 bytes."""

    def __init__(self, data: FileSet, origin: object, plan: Callable[[], Sequence[Part]]) -> None:
        """`origin` distinguishes this index from others of the same files."""
        key = [VERSION, data.format.key, origin, [file.identity for file in data.files]]
        arrays = build_together("indexes", key, plan=plan, task=f"indexing {data.origin}").arrays
        self._files = data.files
        self._blocks = arrays["blocks"].view(BLOCK)
        self.has_spans = "spans" in arrays
        """Without spans the index holds only counts, and a block is scanned when it is read."""
        self._spans = arrays.get("spans", np.empty(0, np.uint8)).view(SPAN)
        self._doubts = arrays.get("doubts", np.empty(0, np.uint8))
        self.block_starts: Ids = np.concatenate([[0], np.cumsum(self._blocks["records"])])
        self.block_starts.flags.writeable = False

    @classmethod
    def of(cls, data: FileSet) -> Self:
        return cls(data, None, partial(_plan, data))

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

    def records_in(self, block: int) -> int:
        return int(self._blocks.item(block)[3])

    def files_of(self, blocks: list[int]) -> list[int]:
        return list(self._blocks["file"][blocks].tolist())

    def lines_before(self, block: int) -> int:
        """The number of lines before this block in its file."""
        return int(self._lines_before[block])

    def doubts(self) -> list[tuple[DataFile, Doubt]]:
        """The first of each block that was scanned. An index of release 0.1.0 has none, nor has one without spans."""
        stored = map(json.loads, self._doubts.tobytes().splitlines())
        return [(self._files[number], Doubt(*doubt)) for number, doubt in stored]

    def records_by_file(self) -> list[int]:
        edges = self._blocks["file"].searchsorted(np.arange(len(self._files) + 1))
        return list(np.diff(self.block_starts[edges]).tolist())

    @cached_property
    def _lines_before(self) -> Ids:
        files, lines = self._blocks["file"], self._blocks["lines"]
        before: Ids = np.cumsum(lines) - lines
        return np.asarray(before - before[files.searchsorted(files)])


def count_blocks(data: FileSet, executor: Executor | None) -> NDArray[np.void]:
    """A `BLOCK` for each block, counted part by part on `executor`, or else on threads."""
    parts, counted = _parts(data), []
    with DaemonPool(_PARTS_AT_ONCE, "feedline-index") as pool, Progress(f"indexing {data.origin}", len(parts)) as bar:
        for blocks in (executor or pool).map(partial(_count, data.format), parts):
            counted.append(blocks)
            bar.update(len(counted))
    return np.concatenate(counted)


def _plan(data: FileSet) -> list[Part]:
    if data.is_remote and data.size > _WORTH_PUBLISHING:
        announce(
            f"{data.origin}: every machine counts the records in its {in_units(data.size)}. To spare that, pass "
            "index= what write_index() wrote once, or call stream()."
        )
    return [partial(_counted if data.is_remote else _scan, data.format, ranges) for ranges in _parts(data)]


def _parts(data: FileSet) -> list[list[_FileRange]]:
    """Splits large files and groups small ones, so that a part is worth its lock and its file."""
    parts: list[list[_FileRange]] = [[]]
    size = 0
    for number, file in enumerate(data.files):
        if file.size > PART_BYTES and data.format.may_divide(file):
            ranges = [_FileRange(number, file, range(at, at + PART_BYTES)) for at in range(0, file.size, PART_BYTES)]
        else:
            ranges = [_FileRange(number, file, None)]
        for each in ranges:
            if size >= PART_BYTES or len(parts[-1]) >= _PART_FILES:
                parts.append([])
                size = 0
            parts[-1].append(each)
            size += file.size
    return parts


def _blocks(format: Format, within: _FileRange) -> list[tuple[int, Block]]:
    blocks = format.blocks(within.file)
    return [(within.number, block) for block in blocks if within.starts is None or block.start in within.starts]


def _scan(format: Format, ranges: list[_FileRange]) -> Iterator[Append]:
    blocks = []
    for each in ranges:
        for number, block in _blocks(format, each):
            records, lines, doubt = 0, 0, None
            for found in format.scan(block):
                records, lines = records + found.records, lines + found.lines
                doubt = doubt or found.doubt
                yield "spans", found.spans.view(np.uint8)
            if doubt:
                yield "doubts", np.frombuffer(f"{json.dumps([number, doubt])}\n".encode(), np.uint8)
            blocks.append((number, block.start, block.stop, records, lines))
    yield "spans", np.empty(0, np.uint8)
    yield "blocks", np.array(blocks, BLOCK).view(np.uint8)


def _counted(format: Format, ranges: list[_FileRange]) -> Iterator[Append]:
    yield "blocks", _count(format, ranges).view(np.uint8)


def _count(format: Format, ranges: list[_FileRange]) -> NDArray[np.void]:
    """Counts the records of several blocks at a time, since each may wait for a server."""

    def count(number: int, block: Block) -> tuple[int, ...]:
        return number, block.start, block.stop, *counts(format, block)

    with DaemonPool(_BLOCKS_AT_ONCE, "feedline-index") as pool:
        jobs = [pool.submit(count, *each) for blocks in pool.map(partial(_blocks, format), ranges) for each in blocks]
        return np.array([job.result() for job in jobs], BLOCK)
