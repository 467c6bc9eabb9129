"""The block cache: fetched, unpacked and scanned bytes, in files that all of a machine's processes share.

    the bytes | their length, 8 bytes | their hash, 8 bytes

An entry is written as `<name>.partial` and renamed. That file is also the lock, so others wait for the one process
that makes it, and take over if it dies. Readers hold no lock: an entry may be removed at any time, and is then made
again.
"""

import errno
import io
import os
import struct
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from hashlib import blake2b
from typing import Any, Self

from feedline._errors import printable
from feedline._storage import cache_quota, heartbeat
from feedline._storage.cache_folder import cache_folder, mark_used
from feedline._storage.data_file import read_at
from feedline._storage.lock import flock, is_same_file
from feedline._storage.ranges import Range, Ranges

Key = tuple[object, ...]
"""Plain values whose `repr` covers all that an entry depends on."""
Fill = Callable[["Sink"], object]

_VERSION = 1
_TRAILER = struct.Struct("<QQ")
_BOOTED = time.time() - time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))
_TOUCH_AFTER = 0.02
_STALL_SECONDS = 600.0  # Seconds in which another process adds nothing to the entry that it holds.


class Entry(Ranges):
    """An open entry, which stays readable if it is removed meanwhile. Use it in a `with`, and briefly."""

    def __init__(self, path: str, descriptor: int, size: int) -> None:
        self.path, self.descriptor, self.size = path, descriptor, size

    def read_ranges(self, ranges: Sequence[Range]) -> list[bytes]:
        found = [read_at(self.descriptor, start, min(stop, self.size)) for start, stop in ranges]
        if os.fstat(self.descriptor).st_size < self.size:
            raise OSError(errno.EIO, f"{printable(self.path)}: cut short while it was read.\nLeave the cache alone.")
        return found

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        os.close(self.descriptor)


class Sink(io.RawIOBase):
    """Writes a new entry, reserving quota before each write."""

    def __init__(self, folder: str, descriptor: int) -> None:
        from xxhash import xxh3_64

        self.size, self._hash = 0, xxh3_64()
        self._folder, self._descriptor = folder, descriptor

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        view = memoryview(data).cast("B")
        cache_quota.grow(self._folder, self._descriptor, self.size + len(view) + _TRAILER.size)
        self._put(view)
        self._hash.update(view)
        self.size += len(view)
        heartbeat.beat()
        return len(view)

    def finish(self) -> None:
        if not self.size:
            self.write(b"")
        self._put(memoryview(_TRAILER.pack(self.size, self._hash.intdigest())))

    def _put(self, view: memoryview) -> None:
        done = 0
        with cache_quota.explain_full_disk(self._folder, "filling the block cache", "Or lower FEEDLINE_CACHE_SIZE."):
            while done < len(view):
                done += os.pwrite(self._descriptor, view[done:], self.size + done)


def entry(key: Key, fill: Fill) -> Entry:
    """Opens the entry, which one process of the machine first makes with `fill` if it is missing or damaged."""
    path, pause, seen, since = _path(key), 0.001, None, 0.0
    while (found := _open(path) or _make(path, fill)) is None:
        with suppress(FileNotFoundError):
            if (changed := os.stat(path + cache_quota.PARTIAL).st_mtime_ns) != seen:
                seen, since = changed, time.monotonic()
                heartbeat.beat()
            elif time.monotonic() - since > _STALL_SECONDS:
                raise TimeoutError(
                    f"Waited {_STALL_SECONDS:.0f} s for another process to fetch or unpack a block.\n"
                    f"If it is stuck, end the process that holds {printable(path)}{cache_quota.PARTIAL}."
                )
        time.sleep(pause := min(1.5 * pause, 0.02))
    return found


def provide(key: Key, fill: Fill) -> None:
    """Makes the entry, unless it exists or another process is making it."""
    if not holds(key) and (made := _make(_path(key), fill)):
        os.close(made.descriptor)


def holds(key: Key) -> bool:
    """Whether the entry exists. Asking marks it as used."""
    if found := _open(_path(key)):
        os.close(found.descriptor)
    return found is not None


def capacity() -> int:
    return cache_quota.capacity(_folder(os.environ.get("FEEDLINE_CACHE")))


def _open(path: str) -> Entry | None:
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return None
    status = os.fstat(descriptor)
    found = Entry(path, descriptor, status.st_size - _TRAILER.size)
    size, digest = _TRAILER.unpack(os.pread(descriptor, _TRAILER.size, found.size)) if found.size >= 0 else (0, 0)
    # Entries are not synced to the disk, so one from before a restart may have lost pages to a power cut.
    if size != found.size or not digest or (status.st_mtime < _BOOTED and digest != _digest(found)):
        os.close(descriptor)
        return None
    if time.time() - status.st_mtime > _TOUCH_AFTER:
        mark_used(descriptor)
    return found


def _make(path: str, fill: Fill) -> Entry | None:
    """Makes and opens the entry, or returns None if another process is making it."""
    folder, partial = os.path.dirname(path), path + cache_quota.PARTIAL
    os.makedirs(folder, exist_ok=True)
    with flock(partial) as descriptor:
        if descriptor is None or not is_same_file(descriptor, partial):
            return None
        try:
            if found := _open(path):
                return found
            os.ftruncate(descriptor, 0)
            fill(sink := Sink(folder, descriptor))
            sink.finish()
            with suppress(FileNotFoundError):  # The cache is safe to delete.
                os.rename(partial, path)
            return Entry(path, os.dup(descriptor), sink.size)
        finally:
            if is_same_file(descriptor, partial):
                os.unlink(partial)


def _digest(found: Entry) -> int:
    from xxhash import xxh3_64

    digest = xxh3_64()
    for chunk in found.chunks():
        digest.update(chunk)
    return digest.intdigest()


def _path(key: Key) -> str:
    return f"{_folder(os.environ.get('FEEDLINE_CACHE'))}/{_name(key)}"


@lru_cache(maxsize=1 << 12)
def _name(key: Key) -> str:
    return blake2b(ascii((_VERSION, key)).encode(), digest_size=16).hexdigest()


@lru_cache(maxsize=1)
def _folder(_chosen: str | None) -> str:
    """The block cache's folder. Every read needs it, so it is looked up only when FEEDLINE_CACHE changes."""
    return str(cache_folder() / "blocks")
