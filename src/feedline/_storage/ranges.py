"""Bytes that are read by position, and a stream over them."""

import io
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

Range = tuple[int, int]

CHUNK_BYTES = 1 << 20

_NEAR = 1 << 12  # Reading a gap of this size is cheaper than a second call.


class Ranges(ABC):
    """Random access to a file's stored or unpacked bytes."""

    @abstractmethod
    def read_ranges(self, ranges: Sequence[Range]) -> list[bytes]:
        """The bytes of each `(start, stop)`, in rising order. A range is cut short only by the end."""

    def read(self, start: int, stop: int) -> bytes:
        return self.read_ranges([(start, stop)])[0]

    def chunks(self, start: int = 0, stop: int | None = None) -> Iterator[bytes]:
        while chunk := self.read(start, start + CHUNK_BYTES if stop is None else min(start + CHUNK_BYTES, stop)):
            yield chunk
            start += len(chunk)

    def open(self, size: int | None = None) -> BinaryIO:
        """A stream that holds nothing which needs closing. With its `size`, it can seek from the end."""
        return io.BufferedReader(_Stream(self, size), 1 << 16)

    def open_exact(self, size: int) -> io.RawIOBase:
        """A stream that reads no more than it is asked for, and can seek from the end."""
        return _Stream(self, size)


def read_together(source: Ranges, ranges: Sequence[Range]) -> list[bytes]:
    """Like `read_ranges`, with nearby ranges merged into one read."""
    merged: list[Range] = []
    owners = []
    for start, stop in ranges:
        if merged and start - merged[-1][1] <= _NEAR and stop - merged[-1][0] <= CHUNK_BYTES:
            merged[-1] = merged[-1][0], stop
        else:
            merged.append((start, stop))
        owners.append(len(merged) - 1)
    data = source.read_ranges(merged)
    return [
        data[owner][start - merged[owner][0] : stop - merged[owner][0]]
        for owner, (start, stop) in zip(owners, ranges, strict=True)
    ]


class _Stream(io.RawIOBase):
    def __init__(self, source: Ranges, size: int | None) -> None:
        self._source = source
        self._size = size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origin = (0, self._position, self._size)[whence]
        if origin is None:
            raise io.UnsupportedOperation("The size of this stream is not known.")
        self._position = origin + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._source.read(self._position, self._position + len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
