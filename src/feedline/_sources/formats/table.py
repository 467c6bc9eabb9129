"""What Parquet and Arrow share: a block is decoded to record batches once, and rows are taken from those."""

import io
import os
from abc import abstractmethod
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate, chain
from typing import Any, ClassVar

import pyarrow as pa

from feedline._errors import DataError, printable
from feedline._records.needs import Needs
from feedline._sources.formats.arrays import joined, values_of
from feedline._sources.formats.format import SKIP, Block, Format, MalformedError, Span
from feedline._storage import block_cache
from feedline._storage.compression import compression_of
from feedline._storage.data_file import DataFile
from feedline._storage.mapping import release_pages
from feedline._storage.memory_cache import CacheEntry, memory_cache
from feedline._storage.unpacked import Unpacked

_NOT_CONVERTED = (ValueError, OverflowError, IndexError, pa.ArrowNotImplementedError)
_SINK_BYTES = 1 << 20
_LARGE_BLOCK = 256 << 20
_COLUMN_BYTES = 512  # About what PyArrow's objects take for one column of one batch.


@dataclass(frozen=True)
class TableFormat(Format):
    """Rows equal PyArrow's `to_pylist()`, unless `arrays` makes NumPy's of their numbers."""

    columns: tuple[str, ...] | None = None
    arrays: bool = False

    title: ClassVar[str]
    added = ("arrays",)

    @property
    def layout(self) -> str:
        return self.tag

    @property
    def sole_field(self) -> str | None:
        return self.columns[0] if self.columns and len(self.columns) == 1 else None

    @abstractmethod
    def _decode(self, block: Block) -> CacheEntry:
        """The block's `Batches`, with only the columns asked for."""

    def unpacked_bytes(self, file: DataFile) -> int:
        """Estimated from the first block, with the last counted as half full."""
        blocks = self.blocks(file)
        with self._parsing(file):
            mapped = self._decode(blocks[0]).mapped if blocks else None
        return int(mapped[1].st_size * max(len(blocks) - 0.5, 1)) if mapped else 0

    def read(self, block: Block, rows: Sequence[int], spans: Sequence[Span]) -> Iterator[Any]:
        for run in self._runs(block, rows):
            yield from self._rows(run)

    def read_field(self, block: Block, rows: Sequence[int]) -> list[Any]:
        values: list[Any] = []
        for run in self._runs(block, rows):
            try:
                values += self._values(run, 0)
            except _NOT_CONVERTED as error:
                raise _no_python_form(error) from None
        return values

    def only(self, needs: Needs) -> Format | None:
        if needs.also or not needs.names.issubset(self.columns or needs.names):
            return None
        return replace(self, columns=tuple(sorted(needs.names)))

    def release(self, block: Block, rows: Sequence[int]) -> None:
        self._decoded(block).release(rows)

    def locate(self, file: DataFile, line: int, span: Span | None) -> str:
        return f"row {line}"

    def _runs(self, block: Block, rows: Sequence[int]) -> Iterator[pa.RecordBatch]:
        block.file.require_unchanged()  # Touching the map of a file that has shrunk would kill the process.
        runs = self._decoded(block).runs(rows)
        yield from joined(list(runs)) if self.arrays else runs
        block.file.require_unchanged()

    def _rows(self, run: pa.RecordBatch) -> Iterable[dict[str, Any]]:
        try:
            if not (self.arrays and run.num_columns):
                return list(run.to_pylist())
            names, columns = run.schema.names, [self._values(run, column) for column in range(run.num_columns)]
            return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
        except _NOT_CONVERTED as error:
            if len(run) == 1:
                raise _no_python_form(error) from None
        return chain.from_iterable(self._rows(run.slice(row, 1)) for row in range(len(run)))

    def _values(self, run: pa.RecordBatch, column: int) -> list[Any]:
        array = run.column(column)
        return values_of(array, run.schema.field(column)) if self.arrays else list(array.to_pylist())

    def _decoded(self, block: Block) -> "Batches":
        with self._parsing(block.file, is_open=True):
            batches: Batches = memory_cache.get((self, block), lambda: self._decode(block)).value
        return batches

    def _decoded_key(self, block: Block) -> block_cache.Key:
        return "decoded", replace(self, arrays=False).key, block.file.identity, block.start, block.stop

    def _stored(self, block: Block, decode: Callable[[], Iterator[pa.RecordBatch]]) -> CacheEntry:
        """The batches, which one process of the machine decodes into the block cache and all map."""

        def fill(sink: block_cache.Sink) -> None:
            batches, buffered = decode(), io.BufferedWriter(sink, _SINK_BYTES)
            first = next(batches, pa.record_batch([]))
            with buffered, pa.ipc.new_stream(buffered, first.schema) as writer:
                for batch in chain([first], batches):
                    writer.write_batch(batch)

        cached = _mapped(block_cache.entry(self._decoded_key(block), fill))
        if cached.value.size > _LARGE_BLOCK:  # PyArrow's allocator would keep what decoding has freed.
            pa.default_memory_pool().release_unused()
        batches = Batches(pa.ipc.open_stream(cached.value), cached.value)
        return CacheEntry(batches, batches.overhead, cached.mapped)

    def _require_columns(self, file: DataFile, names: list[str]) -> None:
        if missing := [name for name in self.columns or () if name not in names]:
            raise DataError(f"{file}: has no column {missing[0]!r}.\n{self._remedy_for(missing[0], file, names)}")
        if twice := [name for name, count in Counter(names).items() if count > 1 and name in (self.columns or names)]:
            raise DataError(f"{file}: has several columns named {twice[0]!r}.\nRename them, or pass columns= others.")

    def _remedy_for(self, missing: str, file: DataFile, names: list[str]) -> str:
        return f"Ask only for those that it has, or make this one with map() first: {names}."

    @contextmanager
    def _parsing(self, file: DataFile, is_open: bool = False) -> Iterator[None]:
        """Rewords PyArrow's errors. If the file `is_open`, they are blamed on the rows being read, not on the file."""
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
                "If it has another format, use that one's source: arrow() reads what save_to_disk wrote. Otherwise "
                "copy or download it again, or leave it out."
            ) from None


class Batches:
    """Record batches that lie in a mapped file."""

    def __init__(self, batches: Iterable[pa.RecordBatch], file: pa.Buffer) -> None:
        self._batches, self._file = list(batches), file
        self._starts = [0, *accumulate(map(len, self._batches))]
        self.overhead = _COLUMN_BYTES * sum(batch.num_columns + 1 for batch in self._batches)

    def runs(self, numbers: Sequence[int]) -> Iterator[pa.RecordBatch]:
        """The rows, with consecutive ones together. Slices, unlike `take`, work for every type."""
        first = 0
        while first < len(numbers):
            if numbers[first] >= self._starts[-1]:
                raise MalformedError(f"its block has fewer rows than the file states.\nCopy the file again, {SKIP}")
            batch, count = bisect_right(self._starts, numbers[first]) - 1, 1
            most = min(len(numbers) - first, self._starts[batch + 1] - numbers[first])
            while count < most and numbers[first + count] == numbers[first] + count:
                count += 1
            yield self._batches[batch].slice(numbers[first] - self._starts[batch], count)
            first += count

    def release(self, numbers: Sequence[int]) -> None:
        """Scattered rows share pages with rows to come. That costs each a page fault, so a small file keeps them."""
        if self._file.size > _LARGE_BLOCK or numbers[-1] - numbers[0] < len(numbers):
            release_pages(self._file.address, self._file.size)


def buffer_of(file: DataFile) -> CacheEntry:
    """The whole file as a mapped buffer: from the block cache if it is remote, or compressed as a whole."""

    def make() -> CacheEntry:
        return _mapped(Unpacked(file).entry()) if file.is_remote or compression_of(file) else CacheEntry(file.map())

    file.require_unchanged()
    return memory_cache.get((buffer_of, file), make)


def _mapped(entry: block_cache.Entry) -> CacheEntry:
    # By its descriptor, since its name may be gone already. Unlike Python's, PyArrow's map keeps no file open.
    with entry, pa.memory_map(f"/dev/fd/{entry.descriptor}") as file:
        return CacheEntry(file.read_buffer(entry.size), mapped=(entry.path, os.fstat(entry.descriptor)))


def _no_python_form(error: Exception) -> MalformedError:
    return MalformedError(
        f"a value has no Python form ({printable(str(error)[:200])}).\nLeave its column out of columns=, {SKIP}"
    )
