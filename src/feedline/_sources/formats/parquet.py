"""Parquet files, in which a row group is a block."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from feedline._sources.formats.format import Block, Found
from feedline._sources.formats.table import TableFormat, buffer_of
from feedline._storage import block_cache
from feedline._storage.compression import compression_of, has_compressed_suffix, refuse_bomb
from feedline._storage.data_file import DataFile
from feedline._storage.memory_cache import CacheEntry, memory_cache
from feedline._storage.ranges import CHUNK_BYTES, Range

SLICE_BYTES = 64 << 20

_TAIL_BYTES = 1 << 16  # What PyArrow reads first, hoping for the whole footer.
_NEAR = 1 << 13
_BATCH_BYTES = 4 << 20
_BATCH_ROWS = 4096
_FOOTER_GROWTH = 8  # About how much larger a footer is once it is parsed.


@dataclass(frozen=True)
class Parquet(TableFormat):
    tag = "Parquet"
    suffixes = (".parquet", ".parq", ".pq")
    title = "a Parquet"

    def random_access_cost(self, file: DataFile) -> str | None:
        return "is Parquet, which is decoded a row group at a time"

    def slice_size(self, file: DataFile) -> int:
        return file.size if has_compressed_suffix(file) else SLICE_BYTES

    def blocks(self, file: DataFile) -> list[Block]:
        self._require_columns(file, self.names_in(file))
        return [Block(file, group, group + 1) for group in range(_footer(file).num_row_groups)]

    def names_in(self, file: DataFile) -> list[str]:
        with self._parsing(file):
            return list(_footer(file).schema.to_arrow_schema().names)

    def scan(self, block: Block) -> Iterator[Found]:
        for group in _groups(block):
            refuse_bomb(block.file, block.file.size, group.total_byte_size)
            yield Found(group.num_rows, group.num_rows)

    def fetch(self, block: Block) -> None:
        if not block_cache.holds(self._decoded_key(block)):
            super().fetch(block)

    def _remedy_for(self, missing: str, file: DataFile, names: list[str]) -> str:
        if f"/{missing}=" in file.path.rpartition("/")[0]:
            return "A folder's name gives it. Pass partitions=True, and a path above that folder."
        return super()._remedy_for(missing, file, names)

    def _narrowed(self, block: Block) -> DataFile:
        """The file, with a hint of the chosen columns' byte ranges. Nearby ones are merged."""
        if not block.file.is_remote or compression_of(_ends(block.file)):
            return block.file
        prefixes, extents = tuple(f"{name}." for name in self.columns or ()) or "", list[Range]()
        chunks = (group.column(number) for group in _groups(block) for number in range(group.num_columns))
        for start, stop in sorted(
            _extent(chunk) for chunk in chunks if f"{chunk.path_in_schema}.".startswith(prefixes)
        ):
            extents.append((extents.pop()[0] if extents and start - extents[-1][1] <= _NEAR else start, stop))
        return block.file.within(*extents) if block.file.size > _TAIL_BYTES else _ends(block.file)

    def _decode(self, block: Block) -> CacheEntry:
        return self._stored(block, lambda: self._batches(block))

    def _batches(self, block: Block) -> Iterator[pa.RecordBatch]:
        footer, file = _footer(block.file), self._narrowed(block)
        self._require_columns(file, footer.schema.to_arrow_schema().names)
        file.prefetch()
        # The loader has its own threads. A buffer makes PyArrow read page by page, and not whole columns.
        reader = pq.ParquetFile(_open(file), metadata=footer, buffer_size=CHUNK_BYTES, pre_buffer=False)
        for number, group in enumerate(_groups(block), block.start):
            size = min(max(_BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1), 1), _BATCH_ROWS)
            for batch in reader.iter_batches(size, [number], self.columns and list(self.columns), use_threads=False):
                # For the name `a.b`, PyArrow gives the field `b` of a column `a` too.
                yield batch.select(self.columns) if self.columns else batch


def _groups(block: Block) -> list[Any]:
    return list(map(_footer(block.file).row_group, range(block.start, block.stop)))


def _extent(chunk: Any) -> Range:
    start = min(chunk.data_page_offset, chunk.dictionary_page_offset or chunk.data_page_offset)
    return start, start + chunk.total_compressed_size


def _ends(file: DataFile) -> DataFile:
    """The file, with a hint of the ranges of its magic and its footer."""
    return file.within((file.size - _TAIL_BYTES, file.size), (0, 32))


def _open(file: DataFile) -> Any:
    return pa.BufferReader(buffer_of(file).value) if compression_of(_ends(file)) else file.open_exact(file.size)


def _footer(file: DataFile) -> Any:
    def make() -> CacheEntry:
        footer = pq.read_metadata(_open(_ends(file)))
        return CacheEntry(footer, footer.serialized_size * _FOOTER_GROWTH)

    return memory_cache.get((_footer, file), make).value
