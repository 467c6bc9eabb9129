"""Reading by position from bytes that can only be made from their start."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from feedline._storage.data_file import DataFile
from feedline._storage.ranges import CHUNK_BYTES, Range, Ranges
from feedline._storage.shelf import shelf
from feedline._storage.spill import Spill

WINDOW_BYTES = 16 << 20


class Unpacker(Ranges):
    """Unpacks as far as it is asked, for one thread.

    A first pass keeps only a window of the latest bytes, which serves reads that are in order or nearly so. A read
    behind the window starts again, and from then on all is kept, on disk. So no order costs more than two passes.
    """

    def __init__(self, unpack: Callable[[], Iterator[bytes]], keeps_all: bool = False) -> None:
        self._unpack = unpack
        self._start_again(keeps_all)

    @property
    def memory_bytes(self) -> int:
        return len(self._window) + (0 if self._has_ended else CHUNK_BYTES)

    @property
    def disk_bytes(self) -> int:
        return self._spill.size if self._spill else 0

    def read_ranges(self, ranges: Sequence[Range]) -> list[bytes]:
        return [self._read(start, stop) for start, stop in ranges]

    def _start_again(self, keeps_all: bool) -> None:
        self._chunks = self._unpack()
        self._keeps_all = keeps_all
        self._spill: Spill | None = None
        self._window = bytearray()
        self._window_start = 0
        self._has_ended = False
        self._advance()
        if len(self._window) < CHUNK_BYTES:
            self._advance()  # A small file ends here, which frees its decompressor.

    def _read(self, start: int, stop: int) -> bytes:
        if start < self._window_start and not self._keeps_all:
            self._start_again(keeps_all=True)
        while not self._has_ended and self._window_start + len(self._window) < stop:
            self._retire(start)
            self._advance()
        early = self._spill.between(start, min(stop, self._window_start)) if self._spill else b""
        return early + self._window[max(start - self._window_start, 0) : max(stop - self._window_start, 0)]

    def _advance(self) -> None:
        chunk = next(self._chunks, None)
        self._has_ended = chunk is None
        self._window += chunk or b""

    def _retire(self, wanted: int) -> None:
        """Make room in the window, and lose nothing from `wanted` on."""
        if not self._keeps_all:
            count = max(min(len(self._window) - WINDOW_BYTES, wanted - self._window_start), 0)
        elif len(self._window) >= CHUNK_BYTES:
            self._spill = self._spill or Spill()
            count = self._spill.write(self._window)
        else:
            return
        del self._window[:count]
        self._window_start += count


@dataclass(frozen=True)
class Shelved(Ranges):
    """`unpack(file, *options)`, through the one `Unpacker` that all the threads of a process share."""

    unpack: Callable[..., Iterator[bytes]]
    file: DataFile
    options: tuple[object, ...] = ()

    def read_ranges(self, ranges: Sequence[Range]) -> list[bytes]:
        self.file.require_unchanged()
        with shelf.use(self, self.unpacker) as unpacker:
            return unpacker.read_ranges(ranges)

    def unpacker(self, keeps_all: bool = False) -> Unpacker:
        return Unpacker(lambda: self.unpack(self.file, *self.options), keeps_all)


def for_one_pass(source: Ranges) -> Ranges:
    """The same bytes, for a scan that must not disturb what readers have unpacked."""
    return source.unpacker() if isinstance(source, Shelved) else source
