"""Arrays that a plan looks things up in, which workers map instead of getting a copy."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from feedline._storage.array_file import ArrayFile, ArrayWriter, Metadata
from feedline._storage.cache_errors import removed


class StoredArrays:
    """An array file that pickles as its path if it has one. The copy maps it at first use."""

    def __init__(self, file: ArrayFile, path: Path | None = None) -> None:
        self._mapped: ArrayFile | None = file
        self._path = path

    @property
    def file(self) -> ArrayFile:
        if (file := self._mapped) is None:
            assert self._path is not None
            if (file := ArrayFile.open(self._path)) is None:
                raise removed(self._path)
            self._mapped = file
        return file

    @property
    def metadata(self) -> Mapping[str, Any]:
        return self.file.metadata

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.file.arrays[name]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) if self._path is None else {"_mapped": None, "_path": self._path}


def write(file: ArrayFile, writer: ArrayWriter) -> Metadata:
    for name, values in file.arrays.items():
        writer.append(name, values)
    return file.metadata
