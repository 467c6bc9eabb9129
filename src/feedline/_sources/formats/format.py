"""The interface that each file format implements."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from feedline._records.needs import Needs
from feedline._sources.formats.kind import FileKind
from feedline._storage.data_file import DataFile
from feedline._storage.ranges import Ranges, read_together
from feedline._storage.unpacked import Unpacked

VERSION = 3  # Raise it when an index's layout changes, or what any format takes for a block or a record.

SPAN = np.dtype([("start", "<i8"), ("size", "<u4"), ("line", "<u4")])
Span = tuple[int, int, int]
"""A record's start and size in its file's unpacked bytes, and the number of lines before it in its block."""

SKIP = "or add .skip_errors() to train past it."


class MalformedError(Exception):
    """What is wrong with a record, and the remedy. The source adds the file and line."""


class Block(NamedTuple):
    """A part of a file that can be parsed by itself: a range of bytes or of row groups, as its format likes."""

    file: DataFile
    start: int
    stop: int


class Doubt(NamedTuple):
    """A sign that a file is not read as it was meant. It is read as the options say all the same."""

    place: int
    """The record's line in a scan, and otherwise its index among those that were read."""
    text: str
    """What was seen, and the option that reads it otherwise."""


class Found(NamedTuple):
    """The records that a scan found next in a block. A table's lines are its rows, and it has no spans."""

    records: int
    lines: int
    spans: NDArray[np.void] = np.empty(0, SPAN)
    doubt: Doubt | None = None

    @classmethod
    def at(cls, starts: ArrayLike, stops: ArrayLike, line_numbers: ArrayLike, *, lines: int) -> "Found":
        sizes = np.minimum(np.subtract(stops, starts), np.iinfo(np.uint32).max)
        spans = np.empty(len(sizes), SPAN)
        spans["start"], spans["size"], spans["line"] = starts, sizes, line_numbers
        return cls(len(spans), lines, spans)


class Format(FileKind, ABC):
    """A file format, as a frozen dataclass of its options."""

    reads_by_span: ClassVar[bool] = False
    """Whether `read` needs only the file and the spans, so that one call can serve all of a file's blocks."""

    @property
    def layout(self) -> str:
        """Like `key`, with only the options that decide where records start and end."""
        return self.key

    @property
    def sole_field(self) -> str | None:
        """The records' only field, if they have one that `read_field` can give."""
        return None

    def for_files(self, root: str, files: Sequence[DataFile], is_one_folder: bool) -> Self:
        """The format with whatever it takes from the paths of all the source's files, which lie below `root`."""
        return self

    def may_divide(self, file: DataFile) -> bool:
        """Whether its name and size let its blocks be ranges of bytes, which several processes can scan."""
        return False

    def slice_size(self, file: DataFile) -> int:
        """The bytes of this file that a stream takes for a block, from its name and size alone."""
        return file.size

    def blocks(self, file: DataFile) -> list[Block]:
        """The file's blocks, found from its size and at most its first bytes or a footer."""
        return [Block(file, 0, file.size)]

    @abstractmethod
    def random_access_cost(self, file: DataFile) -> str | None:
        """Why single records are expensive to read, worded to follow the file's name: "is compressed"."""

    @abstractmethod
    def scan(self, block: Block) -> Iterator[Found]:
        """Finds the records in bounded memory. One that is malformed is counted too, and fails when it is read."""

    @abstractmethod
    def read(self, block: Block, rows: Sequence[int], spans: Sequence[Span]) -> Iterator[Any]:
        """These records of the block, in rising order. Raises `MalformedError` on reaching a bad one."""

    def read_needed(self, block: Block, rows: Sequence[int], spans: Sequence[Span], needs: Needs) -> Iterator[Any]:
        """As `read`, but it may leave out the fields that are not needed."""
        return self.read(block, rows, spans)

    def read_field(self, block: Block, rows: Sequence[int]) -> list[Any]:
        """These records' values in `sole_field`, with no dict for each."""
        raise NotImplementedError

    def doubt(self, block: Block, rows: Sequence[int], records: Sequence[Any]) -> Doubt | None:
        """What `scan` would doubt of these rows, for a reader that has no index. It must cost far less than `read`."""
        return None

    def only(self, needs: Needs) -> "Format | None":
        """The format with options that leave the other fields unread, if it has such options."""
        return None

    def release(self, block: Block, rows: Sequence[int]) -> None:
        """Lets go of the memory that reading these rows has made resident, for a stream, which reads each once."""

    def fetch(self, block: Block) -> None:
        """Starts fetching what `scan` and `read` will need of a remote block."""
        if not Unpacked(block.file).is_cached:
            self._narrowed(block).prefetch()

    @abstractmethod
    def unpacked_bytes(self, file: DataFile) -> int:
        """Estimates the file's unpacked bytes in the block cache, or 0 if it is read directly."""

    def locate(self, file: DataFile, line: int, span: Span | None) -> str:
        """Names the position of the record that has `line` lines before it, for errors."""
        return f"line {line + 1}"

    def _narrowed(self, block: Block) -> DataFile:
        """The block's file, with a hint of the ranges that the block needs."""
        return block.file


def cut_out(content: Ranges, spans: Sequence[Span], limit: int) -> Iterator[bytes]:
    """The records' bytes. One larger than `limit` is refused unread."""
    ranges = [(start, start + size) for start, size, _ in spans]
    fitting = next((index for index, (_, size, _) in enumerate(spans) if size > limit), len(spans))
    yield from read_together(content, ranges[:fitting])
    if fitting < len(spans):
        raise MalformedError(f"larger than the limit of {limit >> 20} MiB for a record.\nSplit it, {SKIP}")
