"""Random access to bytes that can only be produced in order, such as a gzip file's contents."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from feedline._storage import block_cache
from feedline._storage.cache_quota import QuotaError
from feedline._storage.compression import unpack
from feedline._storage.data_file import DataFile
from feedline._storage.memory_cache import CacheEntry, memory_cache
from feedline._storage.ranges import Range, Ranges

WINDOW_BYTES = 16 << 20

_too_large: set[tuple[block_cache.Key, int]] = set()


class Unpacker(Ranges):
    """Unpacks as far as it is asked, for one thread, and keeps the latest bytes. An earlier read starts again."""

    def __init__(self, unpack: Callable[[], Iterator[bytes]]) -> None:
        self._unpack = unpack
        self._start_again()

    def read_ranges(self, ranges: Sequence[Range]) -> list[bytes]:
        return [self._read(start, stop) for start, stop in ranges]

    def _start_again(self) -> None:
        self._chunks, self._window, self._start = self._unpack(), bytearray(), 0

    def _read(self, start: int, stop: int) -> bytes:
        if start < self._start:
            self._start_again()
        while self._start + len(self._window) < stop and (chunk := next(self._chunks, None)) is not None:
            retired = max(min(len(self._window) - WINDOW_BYTES, start - self._start), 0)
            del self._window[:retired]
            self._start += retired
            self._window += chunk
        return bytes(self._window[start - self._start : stop - self._start])


@dataclass(frozen=True)
class Unpacked(Ranges):
    """`unpack(file, *options)`, made once a machine, in the block cache.

    A result larger than the whole cache is unpacked by each process as it reads, which suits only reading in order.
    """

    file: DataFile
    unpack: Callable[..., Iterator[bytes]] = unpack
    options: tuple[object, ...] = ()
    tag: str = "unpack"
    """The name of `unpack` in the block cache's keys. It must never change."""

    @property
    def is_cached(self) -> bool:
        return block_cache.holds(self._key)

    def entry(self) -> block_cache.Entry:
        return block_cache.entry(self._key, lambda sink: sink.writelines(self._chunks()))

    def size(self) -> int:
        if (entry := self._entry_if_it_fits()) is None:
            return sum(map(len, self._chunks()))
        with entry:
            return entry.size

    def read_ranges(self, ranges: Sequence[Range]) -> list[bytes]:
        self.file.require_unchanged()
        if entry := self._entry_if_it_fits():
            with entry:
                return entry.read_ranges(ranges)
        with memory_cache.use(self, lambda: CacheEntry(Unpacker(self._chunks), WINDOW_BYTES)) as cached:
            unpacker: Unpacker = cached.value
            return unpacker.read_ranges(ranges)

    @property
    def _key(self) -> block_cache.Key:
        return self.tag, self.file.identity, self.options

    def _chunks(self) -> Iterator[bytes]:
        return self.unpack(self.file.whole(), *self.options)

    def _entry_if_it_fits(self) -> block_cache.Entry | None:
        capacity = block_cache.capacity()
        if self.file.size <= capacity and (self._key, capacity) not in _too_large:
            try:
                return self.entry()
            except QuotaError:
                _too_large.add((self._key, capacity))
        return None
