"""What a process has unpacked lately, kept for its next reads within one budget of memory, disk and open files."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

MEMORY_BYTES = 256 << 20
DISK_BYTES = 8 << 30
OPEN_FILES = 128

_LARGEST_SHARE = 1 / 4  # Or a block larger than the budget would be unpacked again for every batch.
_SMALLEST_SHARE = 1 / 8192
_REMEMBERED = 1 << 16


class Item(Protocol):
    @property
    def memory_bytes(self) -> int: ...
    @property
    def disk_bytes(self) -> int: ...


T = TypeVar("T", bound=Item)


@dataclass
class _Slot:
    is_repeat: bool
    item: Any = None
    share: float = 0.0
    lock: threading.Lock = field(default_factory=threading.Lock)


class Shelf:
    """Drops the items that were used longest ago. An item frees what it holds with its last reference."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._lock = threading.Lock()
        self._slots: OrderedDict[Hashable, _Slot] = OrderedDict()
        self._dropped: set[int] = set()
        self._total = 0.0

    @contextmanager
    def use(self, key: Hashable, make: Callable[[bool], T]) -> Iterator[T]:
        """The item for `key`, to one thread at a time. `make` is told whether this process has made it before."""
        with self._lock:
            slot = self._slots.get(key) or self._slots.setdefault(key, _Slot(hash(key) in self._dropped))
            self._slots.move_to_end(key)
        with slot.lock:
            try:
                if slot.item is None:
                    slot.item = make(slot.is_repeat)
                yield slot.item
            except BaseException:
                slot.item = None  # It may have stopped halfway.
                raise
            finally:
                self._weigh(key, slot)

    def _weigh(self, key: Hashable, slot: _Slot) -> None:
        share = _SMALLEST_SHARE if slot.item is None else _share(slot.item)
        with self._lock:
            if self._slots.get(key) is slot:
                self._total += share - slot.share
                slot.share = share
            while self._total > 1:
                oldest, dropped = self._slots.popitem(last=False)
                self._total -= dropped.share
                if len(self._dropped) >= _REMEMBERED:
                    self._dropped.clear()
                self._dropped.add(hash(oldest))


def _share(item: Item) -> float:
    disk = item.disk_bytes and max(item.disk_bytes / DISK_BYTES, 1 / OPEN_FILES)
    return min(max(item.memory_bytes / MEMORY_BYTES, disk, _SMALLEST_SHARE), _LARGEST_SHARE)


shelf = Shelf()
os.register_at_fork(after_in_child=shelf.clear)  # A child must share neither locks nor half-written spills.
