"""Arrow's IPC files (Feather), in which a record batch is a block, and its streams, which are one block each."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from feedline._errors import DataError
from feedline._sources.formats.format import Block, Found
from feedline._sources.formats.table import Batches, TableFormat, buffer_of
from feedline._storage import block_cache
from feedline._storage.compression import compression_of, refuse_bomb
from feedline._storage.data_file import DataFile
from feedline._storage.memory_cache import CacheEntry

_STREAM = -1  # The start of the block that is a whole stream.


@dataclass(frozen=True)
class Arrow(TableFormat):
    """Uncompressed batches are mapped from the file, with no copy."""

    tag = "Arrow"
    suffixes = (".arrow", ".arrows", ".feather", ".ipc")
    title = "an Arrow"

    def random_access_cost(self, file: DataFile) -> str | None:
        if compression_of(file):
            return "is compressed"
        return "has compressed record batches" if self._has_compressed_batches(file) else None

    def unpacked_bytes(self, file: DataFile) -> int:
        if self._has_compressed_batches(file):
            return super().unpacked_bytes(file)
        return int(buffer_of(file).value.size) if compression_of(file) else 0

    def blocks(self, file: DataFile) -> list[Block]:
        with self._parsing(file):
            reader = _open(file, buffer_of(file).value)
            self._require_columns(file, reader.schema.names)
            if isinstance(reader, pa.ipc.RecordBatchStreamReader):
                return [Block(file, _STREAM, 0)]
            return [Block(file, batch, batch + 1) for batch in range(reader.num_record_batches)]

    def scan(self, block: Block) -> Iterator[Found]:
        with self._parsing(block.file):
            buffer, rows, size = buffer_of(block.file).value, 0, 0
            for batch in self._batches(block, buffer):
                batch.validate(full=True)  # Offsets that point astray would crash the reader.
                rows, size = rows + len(batch), size + batch.get_total_buffer_size()
                refuse_bomb(block.file, buffer.size, size)
        yield Found(rows, rows)

    def _decode(self, block: Block) -> CacheEntry:
        whole = buffer_of(block.file)
        # Looking at a compressed batch unpacks all of it, so that is left to the process that stores it.
        first = None if block_cache.holds(self._decoded_key(block)) else self._first(block, whole.value)
        if first is None or not _lies_in(whole.value, first):
            del first
            return self._stored(block, lambda: self._batches(block, whole.value))
        batches = Batches(self._batches(block, whole.value), whole.value)
        return CacheEntry(batches, batches.overhead, whole.mapped)

    def _has_compressed_batches(self, file: DataFile) -> bool:
        with self._parsing(file):
            blocks, buffer = self.blocks(file), buffer_of(file).value
            first = self._first(blocks[0], buffer) if blocks else None
            return first is not None and not _lies_in(buffer, first)

    def _first(self, block: Block, buffer: pa.Buffer) -> pa.RecordBatch | None:
        return next((batch for batch in self._batches(block, buffer) if len(batch)), None)

    def _batches(self, block: Block, buffer: pa.Buffer) -> Iterator[pa.RecordBatch]:
        reader = _open(block.file, buffer)
        if self.columns:
            self._require_columns(block.file, reader.schema.names)
            reader = _open(block.file, buffer, sorted(map(reader.schema.names.index, self.columns)))
        for batch in reader if block.start == _STREAM else map(reader.get_batch, range(block.start, block.stop)):
            yield batch.select(self.columns) if self.columns else batch


def _open(file: DataFile, buffer: pa.Buffer, fields: list[int] | None = None) -> Any:
    magic = buffer[:6].to_pybytes()
    if magic.startswith(b"FEA1"):
        raise DataError(f"{file}: in Feather's first format, which is not Arrow.\nSave it again with pyarrow.feather.")
    options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
    return (pa.ipc.open_file if magic == b"ARROW1" else pa.ipc.open_stream)(buffer, options=options)


def _lies_in(whole: pa.Buffer, batch: pa.RecordBatch) -> bool:
    parts = (part for column in batch.columns for part in column.buffers() if part is not None and part.size)
    return all(0 <= part.address - whole.address < whole.size for part in parts)
