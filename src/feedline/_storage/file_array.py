"""An array of numbers that lies in a user's file, local or remote."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline._storage.data_file import DataFile
from feedline._storage.ranges import Range

_DENSE = 8  # Where one item in this many is wanted, one read of them all is cheaper than a read of each.
_WORTH_A_REQUEST = 1 << 20


@dataclass(frozen=True)
class FileArray:
    """`count` items from the byte `offset` on. A local file is mapped at first use, and never read whole."""

    file: DataFile
    dtype: np.dtype[Any]
    offset: int
    count: int

    @property
    def end(self) -> int:
        return self.byte_of(self.count)

    def byte_of(self, index: int) -> int:
        return self.offset + index * self.dtype.itemsize

    @cached_property
    def is_plain(self) -> bool:
        """Whether `mapped` serves as it is wherever integers are wanted."""
        return not self.file.is_remote and self.dtype.isnative and bool(np.can_cast(self.dtype, np.int64))

    @cached_property
    def mapped(self) -> NDArray[Any]:
        """Call the file's `require_unchanged` before each use: touching a page that was cut off kills the process."""
        return np.frombuffer(self.file.map(), self.dtype, self.count, self.offset)

    def read(self, start: int, stop: int) -> NDArray[Any]:
        """A copy of these items."""
        extent = self.byte_of(start), self.byte_of(min(stop, self.count))
        file = self.file.within(extent) if extent[1] - extent[0] >= _WORTH_A_REQUEST else self.file.within()
        return np.frombuffer(file.read(*extent), self.dtype)

    def read_runs(self, starts: NDArray[np.int64], lengths: NDArray[np.int64], *extents: Range) -> NDArray[Any]:
        """A copy of these runs, end to end. `extents` are the bytes to fetch with them."""
        runs = zip(starts.tolist(), (starts + lengths).tolist(), strict=True)
        ranges = [(self.byte_of(start), self.byte_of(stop)) for start, stop in runs]
        return np.frombuffer(b"".join(self.file.within(*extents).read_ranges(ranges)), self.dtype)

    def __getitem__(self, indexes: NDArray[np.int64]) -> NDArray[Any]:
        """The items at one or more indexes, which must all exist."""
        if not self.file.is_remote:
            return np.asarray(self.mapped[indexes])
        if (high := int(indexes.max()) + 1) - (low := int(indexes.min())) <= _DENSE * indexes.size:
            return np.asarray(self.read(low, high)[indexes - low])
        distinct = np.unique(indexes)
        return np.asarray(self.read_runs(distinct, np.ones_like(distinct))[distinct.searchsorted(indexes)])
