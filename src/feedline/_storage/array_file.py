"""One file of named, one-dimensional arrays and JSON metadata, written incrementally and read by mapping.

    arrays, each aligned to 64 bytes | checksum | JSON index | its length, 8 bytes | magic

The index comes last, so a truncated file is never taken for a whole one. Only `verify` reads the checksum, which
release 0.1.0 did not write.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from hashlib import file_digest
from io import BufferedRandom
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from feedline._storage.atomic import atomic_write
from feedline._storage.checksum import Verdict, check, with_checksum
from feedline._storage.mapping import map_to_read

Metadata = dict[str, Any]

_MAGIC = b"feedline arrays 1\n"
_ALIGNMENT = 64
_MALFORMED = (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError, SyntaxError)


@dataclass(frozen=True)
class ArrayFile:
    """Read-only arrays in the page cache, of which a machine holds one copy however many processes map them."""

    arrays: Mapping[str, NDArray[Any]]
    metadata: Metadata

    @classmethod
    def open(cls, path: Path) -> Self | None:
        """Map `path`, reading only its index. None if it is missing, truncated or some other kind of file."""
        try:
            data, _, index = _mapped(path)
            arrays = {name: np.frombuffer(data, **layout) for name, layout in index["arrays"].items()}
            return cls(arrays, index["metadata"])
        except (FileNotFoundError, *_MALFORMED):
            return None


def verify(path: Path) -> Verdict:
    """Reads the whole file."""
    try:
        data, start, index = _mapped(path)
        if (matches := check(data, start)) is not None:
            return Verdict.INTACT if matches else Verdict.DAMAGED
        ends = [layout["offset"] + np.frombuffer(data, **layout).nbytes for layout in index["arrays"].values()]
        # A gap before the index is a checksum with a damaged mark.
        return Verdict.NO_CHECKSUM if max(ends, default=0) == start and "metadata" in index else Verdict.DAMAGED
    except _MALFORMED:
        return Verdict.DAMAGED


def _mapped(path: Path) -> tuple[memoryview, int, Any]:
    """The file's bytes, where its index starts, and the index."""
    data = map_to_read(path)
    end = len(data) - len(_MAGIC) - 8
    start = end - int.from_bytes(data[end : end + 8], "little")
    if data[-len(_MAGIC) :] != _MAGIC or start < 0:
        raise ValueError("not an array file")
    return data, start, json.loads(bytes(data[start:end]))


class ArrayWriter(ExitStack):
    """Collects arrays in unnamed files beside `path`, so memory stays flat and a kill leaves nothing."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path, self._replaces = path, path.exists()
        self._spools: dict[str, tuple[np.dtype[Any], BufferedRandom]] = {}

    def append(self, name: str, values: NDArray[Any]) -> None:
        """Add to the end of an array. The first values set its type."""
        if name not in self._spools:
            self._spools[name] = values.dtype, self._new_spool()
        dtype, spool = self._spools[name]
        spool.write(values.astype(dtype, order="C", casting="safe", copy=False).data)

    def digest(self, name: str) -> str:
        """A hash of an array so far, however it was appended. Reads it once."""
        from xxhash import xxh3_128

        _, spool = self._spools[name]
        spool.seek(0)
        return file_digest(spool, xxh3_128).hexdigest()

    def contents(self, metadata: Metadata) -> Iterator[bytes]:
        """The bytes of the finished file."""
        layout, size = dict[str, dict[str, Any]](), 0
        for name, (dtype, spool) in self._spools.items():
            size += -size % _ALIGNMENT
            layout[name] = {"dtype": dtype.str, "count": spool.tell() // dtype.itemsize, "offset": size}
            size += spool.tell()
        index = json.dumps({"arrays": layout, "metadata": metadata}).encode()
        return with_checksum(self._arrays(), index + len(index).to_bytes(8, "little") + _MAGIC)

    def publish(self, metadata: Metadata) -> None:
        """Replaces the stale file that was at `path` at the start, if any. One that has appeared since then stays."""
        with atomic_write(self._path, replace=self._replaces) as file:
            file.writelines(self.contents(metadata))

    def _arrays(self) -> Iterator[bytes]:
        size = 0
        for _, spool in self._spools.values():
            yield (padding := bytes(-size % _ALIGNMENT))
            size += len(padding) + spool.tell()
            spool.seek(0)
            yield from iter(partial(spool.read, 1 << 20), b"")

    def _new_spool(self) -> BufferedRandom:
        from tempfile import TemporaryFile  # Slow to import, and only a builder needs it.

        return self.enter_context(TemporaryFile(dir=self._path.parent))
