"""Arrow's IPC files (Feather), in which a record batch is a block, and its streams, which are one block each."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import pyarrow as pa

from feedline._errors import DataError
from feedline._sources.formats.format import Block, Found
from feedline._sources.formats.table import Batches, Held, TableFormat, buffer_of, hold
from feedline._storage.compression import compression_of, refuse_bomb
from feedline._storage.data_file import DataFile

_STREAM = -1  # The start of the block that is a whole stream.


@dataclass(frozen=True)
class Arrow(TableFormat):
    """Uncompressed batches are used where they lie, in the page cache."""

    suffixes = (".arrow", ".arrows", ".feather", ".ipc")
    title = "an Arrow"

    def obstacle(self, file: DataFile) -> str | None:
        if compression_of(file):
            return "is compressed"
        with self._parsing(file):
            buffer = buffer_of(file)
            first = next((batch for block in self.blocks(file)[:1] for batch in self._batches(block, buffer)), None)
            return None if first is None or _lies_in(buffer, first) else "has compressed record batches"

    def blocks(self, file: DataFile) -> list[Block]:
        with self._parsing(file):
            reader = _open(file, buffer_of(file))
            self._require_columns(file, reader.schema.names)
            if isinstance(reader, pa.ipc.RecordBatchStreamReader):
                return [Block(file, _STREAM, 0)]
            return [Block(file, batch, batch + 1) for batch in range(reader.num_record_batches)]

    def scan(self, block: Block) -> Iterator[Found]:
        with self._parsing(block.file):
            buffer, rows, size = buffer_of(block.file), 0, 0
            for batch in self._batches(block, buffer):
                batch.validate(full=True)  # Offsets that point astray would crash the reader.
                rows, size = rows + len(batch), size + batch.get_total_buffer_size()
                refuse_bomb(block.file, buffer.size, size)
        yield Found(rows, rows)

    def _decode(self, block: Block, is_repeat: bool) -> Held:
        buffer = buffer_of(block.file)
        batches = (batch for batch in self._batches(block, buffer) if len(batch))
        first = next(batches)
        if not _lies_in(buffer, first):
            return hold(chain([first], batches), is_repeat)
        mapped = Batches([first, *batches])
        return Held(mapped, mapped.overhead, buffer.size if compression_of(block.file) else 0)

    def _batches(self, block: Block, buffer: pa.Buffer) -> Iterator[pa.RecordBatch]:
        reader = _open(block.file, buffer)
        if self.columns:
            reader = _open(block.file, buffer, sorted(map(reader.schema.names.index, self.columns)))
        for batch in reader if block.start == _STREAM else [reader.get_batch(block.start)]:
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
