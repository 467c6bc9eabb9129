"""Arrays that a plan looks things up in, which workers map instead of getting a copy."""

from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from numpy.typing import NDArray

from feedline._storage.array_file import ArrayFile, ArrayWriter, Metadata
from feedline._storage.build_once import build_once, cached_path
from feedline._storage.cache_errors import removed

STORED_FROM = 1 << 14
"""Records. For fewer, each process builds the arrays in a moment, and a pickle can hold them."""

Build = Callable[[], ArrayFile]
"""Makes the arrays in memory."""


class StoredArrays:
    """An array file that pickles as its path if it has one. The copy maps it at first use."""

    def __init__(self, file: ArrayFile, path: Path | None = None) -> None:
        self.file, self._path = file, path

    @classmethod
    def of(cls, records: int, key: list[Any], build: Build, task: str) -> Self:
        """For many records, one process builds the arrays and all map them. `key` holds all that they depend on."""
        if records < STORED_FROM:
            return cls(build())
        file = build_once("plans", key, build=lambda writer: write(build(), writer), task=task)
        return cls(file, cached_path("plans", key))

    @cached_property
    def file(self) -> ArrayFile:
        assert self._path is not None
        if (file := ArrayFile.open(self._path)) is None:
            raise removed(self._path)
        return file

    @property
    def metadata(self) -> Mapping[str, Any]:
        return self.file.metadata

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.file.arrays[name]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) if self._path is None else {"_path": self._path}


def write(file: ArrayFile, writer: ArrayWriter) -> Metadata:
    for name, values in file.arrays.items():
        writer.append(name, values)
    return file.metadata
