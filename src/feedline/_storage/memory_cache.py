"""What a process has parsed or mapped lately, kept for its next reads within one budget of memory."""

import os
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from feedline._storage.cache_folder import mark_used

MEMORY_BYTES = 256 << 20

_LARGEST_SHARE = 1 / 4  # Or an item larger than the budget would be made again for every batch.
_SMALLEST_SHARE = 1 / 8192
_SWEEP_EVERY = 1.0


class Held(NamedTuple):
    """Something on the shelf, and what it costs."""

    value: Any
    memory_bytes: int = 0
    mapped: tuple[str, os.stat_result] | None = None
    """The entry of the block cache that it lies in."""

    @property
    def is_stale(self) -> bool:
        """Whether that entry is gone, so that only this map keeps its room on the disk taken, or is cut short."""
        if self.mapped is None:
            return False
        path, before = self.mapped
        try:
            return not os.path.samestat(now := os.stat(path), before) or now.st_size != before.st_size
        except FileNotFoundError:
            return True


@dataclass
class _Slot:
    held: Held | None = None
    share: float = 0.0
    lock: threading.Lock = field(default_factory=threading.Lock)


class Shelf:
    """Drops the items that were used longest ago. An item frees what it holds with its last reference."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._lock = threading.Lock()
        self._slots: OrderedDict[Hashable, _Slot] = OrderedDict()
        self._total = self._swept = 0.0

    @contextmanager
    def use(self, key: Hashable, make: Callable[[], Held]) -> Iterator[Held]:
        """The item for `key`, to one thread at a time."""
        with self._lock:
            slot = self._slots.get(key) or self._slots.setdefault(key, _Slot())
            self._slots.move_to_end(key)
        with slot.lock:
            try:
                if slot.held is None or slot.held.is_stale:
                    self._sweep()
                    slot.held = make()
                elif slot.held.mapped:
                    mark_used(slot.held.mapped[0])
                yield slot.held
            except BaseException:
                slot.held = None  # It may have stopped halfway.
                raise
            finally:
                self._weigh(key, slot)

    def get(self, key: Hashable, make: Callable[[], Held]) -> Held:
        """Like `use`, for a value that threads may share."""
        with self.use(key, make) as held:
            return held

    def discard(self, key: Hashable, value: object) -> None:
        """Drops the entry, unless another thread has replaced `value` already."""
        with self._lock:
            if (slot := self._slots.get(key)) and (held := slot.held) and held.value is value:
                self._total -= self._slots.pop(key).share

    def _sweep(self) -> None:
        with self._lock:
            if time.monotonic() - self._swept > _SWEEP_EVERY:
                self._swept = time.monotonic()
                for key in [key for key, slot in self._slots.items() if (held := slot.held) and held.is_stale]:
                    self._total -= self._slots.pop(key).share

    def _weigh(self, key: Hashable, slot: _Slot) -> None:
        share = min(max(slot.held.memory_bytes / MEMORY_BYTES if slot.held else 0, _SMALLEST_SHARE), _LARGEST_SHARE)
        with self._lock:
            if self._slots.get(key) is slot:
                self._total += share - slot.share
                slot.share = share
            while self._total > 1:
                self._total -= self._slots.popitem(last=False)[1].share


memory_cache = Shelf()
os.register_at_fork(after_in_child=memory_cache.clear)  # A child must share neither locks nor half-read files.
