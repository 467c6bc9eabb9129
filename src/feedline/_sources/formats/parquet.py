"""Parquet files, in which a row group is a block."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from feedline._sources.formats.format import Block, Found
from feedline._sources.formats.table import Held, TableFormat, buffer_of, hold
from feedline._storage.compression import compression_of, refuse_bomb
from feedline._storage.data_file import DataFile
from feedline._storage.ranges import CHUNK_BYTES
from feedline._storage.shelf import shelf

_BATCH_BYTES = 4 << 20
_BATCH_ROWS = 4096
_FOOTER_GROWTH = 8  # About how much larger a footer is once it is parsed.


@dataclass(frozen=True)
class Parquet(TableFormat):
    suffixes = (".parquet", ".parq", ".pq")
    title = "a Parquet"

    def obstacle(self, file: DataFile) -> str | None:
        return "is Parquet, which is decoded a row group at a time"

    def blocks(self, file: DataFile) -> list[Block]:
        with self._parsing(file):
            footer = _footer(file)
            self._require_columns(file, footer.schema.to_arrow_schema().names)
            return [Block(file, group, group + 1) for group in range(footer.num_row_groups)]

    def scan(self, block: Block) -> Iterator[Found]:
        group = _footer(block.file).row_group(block.start)
        refuse_bomb(block.file, block.file.size, group.total_byte_size)
        yield Found(group.num_rows, group.num_rows)

    def _decode(self, block: Block, is_repeat: bool) -> Held:
        footer = _footer(block.file)
        group = footer.row_group(block.start)
        size = min(max(_BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1), 1), _BATCH_ROWS)
        # The loader has its own threads. A buffer makes PyArrow read page by page, and not whole columns.
        reader = pq.ParquetFile(_open(block.file), metadata=footer, buffer_size=CHUNK_BYTES, pre_buffer=False)
        batches = reader.iter_batches(size, [block.start], self.columns and list(self.columns), use_threads=False)
        return hold(batches, is_repeat)


def _open(file: DataFile) -> Any:
    return pa.BufferReader(buffer_of(file)) if compression_of(file) else file.open(file.size)


def _footer(file: DataFile) -> Any:
    def make(_: bool) -> Held:
        footer = pq.read_metadata(_open(file))
        return Held(footer, footer.serialized_size * _FOOTER_GROWTH)

    with shelf.use((_footer, file), make) as held:
        return held.value
