"""File names in an array file: their bytes end to end, and where each one starts.

They are kept as the file system has them, so that a name which is not valid in the locale's encoding still opens.
"""

import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline._storage.array_file import ArrayFile, ArrayWriter


class StringWriter:
    """Appends to the arrays `name` and `name.offsets`."""

    def __init__(self, writer: ArrayWriter, name: str) -> None:
        self._writer = writer
        self._name = name
        self._size = 0
        writer.append(name, np.empty(0, np.uint8))
        writer.append(f"{name}.offsets", np.zeros(1, np.int64))

    def append(self, strings: Sequence[str], encode: Callable[[str], bytes] = os.fsencode) -> None:
        encoded = list(map(encode, strings))
        ends = np.cumsum([len(string) for string in encoded], dtype=np.int64)
        self.append_encoded(np.frombuffer(b"".join(encoded), np.uint8), ends)

    def append_encoded(self, data: NDArray[np.uint8], ends: NDArray[np.integer[Any]]) -> None:
        """Append strings that lie end to end in `data`, with no loop over them."""
        self._writer.append(self._name, data)
        self._writer.append(f"{self._name}.offsets", ends.astype(np.int64) + self._size)
        self._size += len(data)


def read_strings(file: ArrayFile, name: str, ids: NDArray[np.int64] | slice) -> list[str]:
    """The strings with these numbers. Touches no others."""
    data, offsets = file.arrays[name].data, file.arrays[f"{name}.offsets"]
    spans = zip(offsets[:-1][ids].tolist(), offsets[1:][ids].tolist(), strict=True)
    encoding = sys.getfilesystemencoding()
    return [str(data[start:end], encoding, "surrogateescape") for start, end in spans]
