"""One file of named, one-dimensional arrays and JSON metadata, written incrementally and read by mapping.

    arrays, each aligned to 64 bytes | JSON index | its length, 8 bytes | magic

The index comes last, so a truncated file is never taken for a whole one.
"""

import json
import mmap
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
            with open(path, "rb") as file:
                data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            if data[-len(_MAGIC) :] != _MAGIC:
                return None
            end = len(data) - len(_MAGIC) - 8
            index = json.loads(data[end - int.from_bytes(data[end : end + 8], "little") : end])
            arrays = {name: np.frombuffer(data, **layout) for name, layout in index["arrays"].items()}
            return cls(arrays, index["metadata"])
        except (FileNotFoundError, *_MALFORMED):
            return None


class ArrayWriter(ExitStack):
    """Collects arrays in unnamed files beside `path`, so memory stays flat and a kill leaves nothing."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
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
        layout, size = {}, 0
        for name, (dtype, spool) in self._spools.items():
            yield (padding := bytes(-size % _ALIGNMENT))
            layout[name] = {"dtype": dtype.str, "count": spool.tell() // dtype.itemsize, "offset": size + len(padding)}
            size += len(padding) + spool.tell()
            spool.seek(0)
            yield from iter(partial(spool.read, 1 << 20), b"")
        index = json.dumps({"arrays": layout, "metadata": metadata}).encode()
        yield index + len(index).to_bytes(8, "little") + _MAGIC

    def publish(self, metadata: Metadata) -> None:
        """Replace the file at `path`, atomically."""
        with atomic_write(self._path) as file:
            file.writelines(self.contents(metadata))

    def _new_spool(self) -> BufferedRandom:
        from tempfile import TemporaryFile  # Slow to import, and only a builder needs it.

        return self.enter_context(TemporaryFile(dir=self._path.parent))
