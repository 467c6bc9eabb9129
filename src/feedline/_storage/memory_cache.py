"""A process's cache of parsed footers, mapped blocks and the like, within one memory budget."""

import os
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from feedline._storage import heartbeat
from feedline._storage.cache_folder import mark_used

MEMORY_BYTES = 256 << 20

_LARGEST_SHARE = 1 / 4  # Or an entry larger than the budget would be made again for every batch.
_SMALLEST_SHARE = 1 / 8192
_SWEEP_EVERY = 1.0


class CacheEntry(NamedTuple):
    """A cached value and its cost in memory."""

    value: Any
    memory_bytes: int = 0
    mapped: tuple[str, os.stat_result] | None = None
    """The path and status of the block cache's file that the value maps."""

    @property
    def is_stale(self) -> bool:
        """Whether the mapped file is truncated, or evicted, so that only this map keeps its disk space in use."""
        if self.mapped is None:
            return False
        path, before = self.mapped
        try:
            return not os.path.samestat(now := os.stat(path), before) or now.st_size != before.st_size
        except OSError:
            return True


@dataclass
class _Slot:
    entry: CacheEntry | None = None
    share: float = 0.0
    lock: threading.Lock = field(default_factory=threading.Lock)
    beats: int = 0

    @contextmanager
    def held(self) -> Iterator[None]:
        """Takes the lock. A thread that waits for it has a heartbeat as long as the holder has."""
        seen = self.beats
        while not self.lock.acquire(timeout=0.05):
            if seen != (seen := self.beats):
                heartbeat.beat()
        try:
            with heartbeat.listening(self._beat):
                yield
        finally:
            self.lock.release()

    def _beat(self) -> None:
        self.beats += 1


class MemoryCache:
    """An LRU cache. An evicted value is freed with its last reference."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._lock = threading.Lock()
        self._slots: OrderedDict[Hashable, _Slot] = OrderedDict()
        self._total = self._swept = 0.0

    @contextmanager
    def use(self, key: Hashable, make: Callable[[], CacheEntry]) -> Iterator[CacheEntry]:
        """Lends the entry for `key` to one thread at a time, first making it if it is missing or stale."""
        with self._lock:
            slot = self._slots.get(key) or self._slots.setdefault(key, _Slot())
            self._slots.move_to_end(key)
        with slot.held():
            try:
                if slot.entry is None or slot.entry.is_stale:
                    self._sweep()
                    slot.entry = make()
                elif slot.entry.mapped:
                    mark_used(slot.entry.mapped[0])
                yield slot.entry
            except BaseException:
                slot.entry = None  # It may have stopped halfway.
                raise
            finally:
                self._account(key, slot)

    def get(self, key: Hashable, make: Callable[[], CacheEntry]) -> CacheEntry:
        """Like `use`, for a value that threads may share."""
        with self.use(key, make) as entry:
            return entry

    def discard(self, key: Hashable, value: object) -> None:
        """Drops the entry, unless another thread has replaced `value` already."""
        with self._lock:
            if (slot := self._slots.get(key)) and (entry := slot.entry) and entry.value is value:
                self._total -= self._slots.pop(key).share

    def _sweep(self) -> None:
        with self._lock:
            if time.monotonic() - self._swept > _SWEEP_EVERY:
                self._swept = time.monotonic()
                for key in [key for key, slot in self._slots.items() if (entry := slot.entry) and entry.is_stale]:
                    self._total -= self._slots.pop(key).share

    def _account(self, key: Hashable, slot: _Slot) -> None:
        share = min(max(slot.entry.memory_bytes / MEMORY_BYTES if slot.entry else 0, _SMALLEST_SHARE), _LARGEST_SHARE)
        with self._lock:
            if self._slots.get(key) is slot:
                self._total += share - slot.share
                slot.share = share
            while self._total > 1:
                self._total -= self._slots.popitem(last=False)[1].share


memory_cache = MemoryCache()
os.register_at_fork(after_in_child=memory_cache.clear)  # A child must share neither locks nor half-read files.
