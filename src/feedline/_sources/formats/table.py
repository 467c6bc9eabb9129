"""What Parquet and Arrow share: a block is decoded to record batches once, and rows are taken from those."""

from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate, chain
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa

from feedline._errors import DataError, printable
from feedline._sources.formats.format import SKIP, Block, Format, MalformedError, Span
from feedline._storage.compression import compression_of, unpack
from feedline._storage.data_file import DataFile
from feedline._storage.shelf import shelf
from feedline._storage.spill import Spill

_IN_MEMORY_BYTES = 32 << 20
_IN_MEMORY_AGAIN_BYTES = 1 << 20  # A block that is needed again is being read at random, and disk holds more of them.
_COLUMN_BYTES = 512  # About what PyArrow's objects take for one column of one batch.


class Held(NamedTuple):
    """Something on the shelf, and what it costs."""

    value: Any
    memory_bytes: int = 0
    disk_bytes: int = 0


@dataclass(frozen=True)
class TableFormat(Format):
    """Rows equal PyArrow's `to_pylist()`."""

    columns: tuple[str, ...] | None = None

    title: ClassVar[str]

    @abstractmethod
    def _decode(self, block: Block, is_repeat: bool) -> Held:
        """The block's `Batches`, with only the columns asked for."""

    def read(self, block: Block, rows: Sequence[int], spans: Sequence[Span]) -> Iterator[Any]:
        block.file.require_unchanged()  # Touching the map of a file that has shrunk would kill the process.
        with (
            self._parsing(block.file, is_open=True),
            shelf.use((self, block), lambda is_repeat: self._decode(block, is_repeat)) as held,
        ):
            batches: Batches = held.value
        yield from batches.rows(rows)
        block.file.require_unchanged()

    def place(self, file: DataFile, line: int, span: Span | None) -> str:
        return f"row {line}"

    def _require_columns(self, file: DataFile, names: list[str]) -> None:
        if missing := [name for name in self.columns or () if name not in names]:
            raise DataError(f"{file}: has no column {missing[0]!r}.\nKeep columns= to those that it has: {names}.")

    @contextmanager
    def _parsing(self, file: DataFile, is_open: bool = False) -> Iterator[None]:
        """Words PyArrow's complaints. If the file `is_open`, the fault is that of the rows that were asked for."""
        try:
            yield
        except (DataError, MemoryError):
            raise
        except (pa.ArrowException, OSError, ValueError) as error:
            if getattr(error, "errno", None) is not None:
                raise
            reason = printable(str(error).strip().partition("\n")[0][:200].rstrip("."))
            if is_open:
                raise MalformedError(f"its block is damaged ({reason}).\nCopy the file again, {SKIP}") from None
            raise DataError(
                f"{file}: not {self.title} file, or one that is damaged or cut short ({reason}).\n"
                "Copy or download it again, or leave it out."
            ) from None


class Batches:
    def __init__(self, batches: Iterable[pa.RecordBatch]) -> None:
        self._batches = list(batches)
        self._starts = [0, *accumulate(map(len, self._batches))]
        self.overhead = _COLUMN_BYTES * sum(batch.num_columns + 1 for batch in self._batches)

    def rows(self, numbers: Sequence[int]) -> Iterator[dict[str, Any]]:
        """Converts each run of neighbours at once. Slices, unlike `take`, work for every type."""
        first = 0
        while first < len(numbers):
            if numbers[first] >= self._starts[-1]:
                raise MalformedError(f"its block has fewer rows than the file states.\nCopy the file again, {SKIP}")
            place, count = bisect_right(self._starts, numbers[first]) - 1, 1
            room = min(len(numbers) - first, self._starts[place + 1] - numbers[first])
            while count < room and numbers[first + count] == numbers[first] + count:
                count += 1
            yield from _to_python(self._batches[place].slice(numbers[first] - self._starts[place], count))
            first += count


def hold(batches: Iterator[pa.RecordBatch], is_repeat: bool) -> Held:
    """Decoded batches: in memory while they are few, else mapped from a spill."""
    kept, size = [], 0
    for batch in batches:
        kept.append(batch)
        size += batch.get_total_buffer_size()
        if size > (_IN_MEMORY_AGAIN_BYTES if is_repeat else _IN_MEMORY_BYTES):
            spill = Spill()
            with pa.ipc.new_stream(spill, batch.schema) as writer:
                for each in chain(kept, batches):
                    writer.write_batch(each)
            mapped = Batches(pa.ipc.open_stream(pa.py_buffer(spill.map())))
            return Held(mapped, mapped.overhead, spill.size)
    return Held(held := Batches(kept), held.overhead + size)


def buffer_of(file: DataFile) -> pa.Buffer:
    """The whole file, mapped: from a spill if it is inside gzip or zstd."""

    def make(_: bool) -> Held:
        if not compression_of(file):
            return Held(file.map())
        spill = Spill()
        spill.writelines(unpack(file))
        return Held(pa.py_buffer(spill.map()), disk_bytes=spill.size)

    file.require_unchanged()
    with shelf.use((buffer_of, file), make) as held:
        return held.value


def _to_python(batch: pa.RecordBatch) -> Iterator[dict[str, Any]]:
    try:
        rows = batch.to_pylist()
    except (ValueError, OverflowError, IndexError, pa.ArrowNotImplementedError) as error:
        if len(batch) == 1:
            raise MalformedError(
                f"a value has no Python form ({printable(str(error)[:200])}).\nLeave its column out of columns=, {SKIP}"
            ) from None
        rows = chain.from_iterable(_to_python(batch.slice(row, 1)) for row in range(len(batch)))
    yield from rows
