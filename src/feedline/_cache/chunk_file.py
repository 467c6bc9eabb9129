"""A chunk of records as an Arrow file that gives them back as they were.

Records with the same fields have a column for each; others go whole into the column `WHOLE`. A column's metadata names
its form. `POSITION` says where each record stood before bad ones were left out.

- "list", or a dtype: lists of integers, or flat arrays of that dtype. Stored as lists of the narrowest type that fits.
- "native": all `int`, `float`, `bool`, `str` or `bytes`. Stored as Arrow's own type.
- "packed": anything else. Stored as binary: see `cells`.

A checksum lies before Arrow's footer, except in the files of release 0.1.0.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline._cache.pass_work import Read
from feedline._errors import DataError
from feedline._plan.keys import Ids
from feedline._records import cells
from feedline._records.columns import Columns, as_columns
from feedline._records.ragged import Ragged, narrowest
from feedline._storage.cache_errors import removed
from feedline._storage.checksum import Verdict, check, with_checksum
from feedline._storage.mapping import map_to_read

WHOLE, POSITION = "__record__", "__position__"

_NATIVE = {int: "int64", float: "float64", bool: "bool", str: "large_string", bytes: "large_binary"}
_CONVERTED_TOGETHER = 512
_MAGIC, _END_OF_STREAM = b"ARROW1", b"\xff" * 4 + bytes(4)


def encode(reads: Iterable[Read]) -> NDArray[np.uint8]:
    import pyarrow as pa

    reads = list(reads)
    tables = [_columns(read.records) for read in reads if len(read.records)]
    names = list(tables[0] or ()) if tables else []
    if names and all(table is not None and list(table) == names for table in tables):
        columns = {name: _joined([table[name] for table in tables if table]) for name in names}
    else:
        columns = {WHOLE: [record for read in reads for record in read.records]}

    def locate(index: int) -> str:
        read, place = [(read, place) for read in reads for place in range(len(read.records))][index]
        return read.locate(place)

    arrays = {name: _column(values, name, locate) for name, values in columns.items()}
    arrays[POSITION] = "native", _from_numpy(np.concatenate([read.positions for read in reads]))
    schema = pa.schema(pa.field(name, array.type, metadata={"form": form}) for name, (form, array) in arrays.items())
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, schema) as writer:
        writer.write_batch(pa.RecordBatch.from_arrays([array for _, array in arrays.values()], schema=schema))
    data = memoryview(sink.getvalue()).cast("B")
    footer = _footer_start(data)
    return np.frombuffer(b"".join(with_checksum([data[:footer]], data[footer:])), np.uint8)


def verify(path: Path) -> Verdict:
    """Reads the whole file."""
    import pyarrow as pa

    data = map_to_read(path)
    footer = _footer_start(data)
    if (matches := check(data, footer)) is not None:
        return Verdict.INTACT if matches else Verdict.DAMAGED
    with suppress(pa.ArrowException, OSError, ValueError):
        pa.ipc.open_file(pa.py_buffer(data)).get_batch(0).validate(full=True)
        if data[footer - len(_END_OF_STREAM) : footer] == _END_OF_STREAM:  # Or a checksum's mark is damaged.
            return Verdict.NO_CHECKSUM
    return Verdict.DAMAGED


class ChunkFile:
    """A mapped file. It keeps no descriptor open."""

    def __init__(self, path: Path) -> None:
        import pyarrow as pa

        try:
            file = pa.memory_map(str(path))
        except FileNotFoundError:
            raise removed(path) from None
        with file:
            batch = pa.ipc.open_file(file).get_batch(0)
        self._arrays = dict(zip(batch.schema.names, batch.columns, strict=True))
        self.forms: dict[str, str] = {field.name: field.metadata[b"form"].decode() for field in batch.schema}
        del self.forms[POSITION]
        self.positions: Ids = _to_numpy(self._arrays.pop(POSITION))
        self.tokens = {
            name: (_to_numpy(array.values), _to_numpy(array.offsets))
            for name, array in self._arrays.items()
            if self.forms[name] not in ("native", "packed")
        }
        """For each column of integer lists: its values, and where each row starts."""

    def record(self, row: int) -> Any:
        return self.cell(WHOLE, row) if WHOLE in self.forms else {name: self.cell(name, row) for name in self.forms}

    def cell(self, name: str, row: int, copy: bool = True) -> Any:
        form = self.forms[name]
        if form == "native":
            return self._arrays[name][row].as_py()
        if form == "packed":
            return cells.unpack(self._arrays[name][row].as_buffer(), copy)
        values, offsets = self.tokens[name]
        tokens = values[offsets[row] : offsets[row + 1]]
        return tokens.tolist() if form == "list" else tokens.astype(form)

    def cells(self, name: str, rows: Ids) -> Iterable[Any]:
        """For a caller that changes and keeps none of them. Many plain values are converted together."""
        if self.forms[name] == "native" and len(rows) >= _CONVERTED_TOGETHER:
            return list(self._arrays[name].take(_from_numpy(np.ascontiguousarray(rows))).to_pylist())
        return (self.cell(name, row, copy=False) for row in rows.tolist())


def _footer_start(data: memoryview) -> int:
    """An Arrow file ends with its footer, the footer's length in 4 bytes, and its magic."""
    end = len(data) - len(_MAGIC) - 4
    return end - int.from_bytes(data[end : end + 4], "little")


def _columns(records: Sequence[Any]) -> Mapping[str, Any] | None:
    if isinstance(records, Columns):
        return records.columns
    table = as_columns(records, Mapping)
    names = table.columns if table else ()
    is_usual = all(isinstance(name, str) and name.isprintable() and name not in (WHOLE, POSITION) for name in names)
    return table.columns if table and is_usual else None


def _joined(parts: list[Any]) -> Sequence[Any]:
    if all(isinstance(part, Ragged) and part.form == parts[0].form for part in parts):
        return Ragged.flat(
            np.concatenate([p.joined() for p in parts]), np.concatenate([p.lengths for p in parts]), parts[0].form
        )
    return [cell for part in parts for cell in (part.tolist() if getattr(part, "ndim", 0) == 1 else part)]


def _column(values: Sequence[Any], name: str, locate: Callable[[int], str]) -> tuple[str, Any]:
    import pyarrow as pa

    if (ragged := Ragged.exactly(values)) is not None:
        offsets = np.concatenate([[0], np.cumsum(ragged.lengths, dtype=np.int64)])
        return ragged.form, pa.LargeListArray.from_arrays(_from_numpy(offsets), _from_numpy(narrowest(ragged.joined())))
    if len(kinds := set(map(type, values))) == 1 and (native := _NATIVE.get(kinds.pop())):
        with suppress(OverflowError, UnicodeEncodeError, pa.ArrowInvalid):
            return "native", pa.array(values, pa.type_for_alias(native))
    packed: list[bytes] = []
    try:
        packed.extend(map(cells.pack, values))
    except cells.Unstorable as error:
        raise DataError(
            f"{locate(len(packed))}: {'the record' if name == WHOLE else f'field {name!r}'} holds {error}, which "
            "cannot be stored.\nTurn it into numbers, text, bytes, arrays, or lists and dicts of these, or drop it."
        ) from None
    return "packed", pa.array(packed, pa.large_binary())


# By buffers, because PyArrow's own conversions import pandas, which takes longer than opening a cache may.


def _from_numpy(values: NDArray[Any]) -> Any:
    import pyarrow as pa

    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(values)])


def _to_numpy(array: Any) -> NDArray[Any]:
    return np.frombuffer(array.buffers()[1] or b"", str(array.type), len(array))
