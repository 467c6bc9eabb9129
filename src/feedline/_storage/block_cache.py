"""The block cache: fetched, unpacked and scanned bytes, in files that all of a machine's processes share.

    the bytes | their length, 8 bytes | their hash, 8 bytes

An entry is written as `<name>.partial` and renamed. That file is also the lock, so others wait for the one process
that makes it, and take over if it dies or stops. No two processes ever write to one file. Readers hold no lock: an
entry may be removed at any time, and is then made again.
"""

import errno
import io
import os
import struct
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from hashlib import blake2b
from pathlib import Path
from typing import Any, Self

from feedline._errors import printable
from feedline._storage import cache_quota, heartbeat
from feedline._storage.block_folder import BlockFolder, block_folder
from feedline._storage.cache_errors import explained, with_retries
from feedline._storage.cache_folder import mark_used
from feedline._storage.checksum import Verdict
from feedline._storage.data_file import read_at
from feedline._storage.lock import claim, is_same_file, show_progress
from feedline._storage.permissions import make_folder
from feedline._storage.ranges import Range, Ranges

Key = tuple[object, ...]
"""Plain values whose `repr` covers all that an entry depends on."""
Fill = Callable[["Sink"], object]

_VERSION = 1
_TRAILER = struct.Struct("<QQ")
_BOOTED = time.time() - time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))
_TOUCH_AFTER = 0.02
_TASK = "filling the block cache"
_STALL_SECONDS = 600.0  # Seconds in which a live process gets no further with the entry that it holds.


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

    def __init__(self, folder: BlockFolder, descriptor: int) -> None:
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
        with explained(self._folder.root, _TASK, "Or lower FEEDLINE_CACHE_SIZE."):
            while done < len(view):
                done += os.pwrite(self._descriptor, view[done:], self.size + done)


def entry(key: Key, fill: Fill) -> Entry:
    """Opens the entry, which one process of the machine first makes with `fill` if it is missing or damaged."""
    folder, name, pause, seen, since = block_folder(), _name(key), 0.001, None, 0.0
    while (found := _find(folder, name) or _make(folder, name, fill)) is None:
        with suppress(OSError):
            status = os.stat(unfinished := f"{folder.path}/{name}{cache_quota.PARTIAL}")
            if (changed := status.st_atime_ns) != seen:
                seen, since = changed, time.monotonic()
                heartbeat.beat()
        if seen and time.monotonic() - since > _STALL_SECONDS:
            raise TimeoutError(
                f"Waited {_STALL_SECONDS:.0f} s for another process to fetch or unpack a block.\n"
                f"If it is stuck, end the process that holds {printable(unfinished)}."
            )
        time.sleep(pause := min(1.5 * pause, 0.02))
    return found


def provide(key: Key, fill: Fill) -> None:
    """Makes the entry, unless it exists or another process is making it."""
    if not holds(key) and (made := _make(block_folder(), _name(key), fill)):
        os.close(made.descriptor)


def holds(key: Key) -> bool:
    """Whether the entry exists. Asking marks it as used."""
    if found := _find(block_folder(), _name(key)):
        os.close(found.descriptor)
    return found is not None


def capacity() -> int:
    return cache_quota.capacity(block_folder())


def verify(path: Path) -> Verdict:
    """Reads a whole entry, without marking it as used."""
    with open(path, "rb", buffering=0) as file:
        found = Entry(str(path), file.fileno(), os.fstat(file.fileno()).st_size - _TRAILER.size)
        return Verdict.INTACT if _stored_digest(found) == _digest(found) else Verdict.DAMAGED


def _find(folder: BlockFolder, name: str) -> Entry | None:
    return _open(f"{folder.path}/{name}") or (_open(f"{folder.root}/{name}") if folder.root != folder.path else None)


def _open(path: str) -> Entry | None:
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except (FileNotFoundError, PermissionError):
        return None
    status = os.fstat(descriptor)
    found = Entry(path, descriptor, status.st_size - _TRAILER.size)
    digest = _stored_digest(found)
    # Entries are not synced to the disk, so one from before a restart may have lost pages to a power cut.
    if not digest or (status.st_mtime < _BOOTED and digest != _digest(found)):
        os.close(descriptor)
        return None
    if time.time() - status.st_mtime > _TOUCH_AFTER:
        mark_used(descriptor)
    return found


def _make(folder: BlockFolder, name: str, fill: Fill) -> Entry | None:
    """Makes and opens the entry, or returns None if another process is making it."""
    return with_retries(folder.root, _TASK, partial(_write, folder, f"{folder.path}/{name}", fill))


def _write(folder: BlockFolder, path: str, fill: Fill) -> Entry | None:
    make_folder(folder.path)
    with claim(unfinished := path + cache_quota.PARTIAL, is_local=True) as descriptor:
        if descriptor is None:
            return None
        if found := _open(path):
            return found
        with heartbeat.listening(partial(show_progress, descriptor)):  # A fetch beats under a rate limit too.
            fill(sink := Sink(folder, descriptor))
        sink.finish()
        with suppress(FileNotFoundError):
            if is_same_file(descriptor, unfinished):  # Or the cache was deleted, or another process has taken over.
                os.rename(unfinished, path)
        return Entry(path, os.dup(descriptor), sink.size)


def _stored_digest(found: Entry) -> int | None:
    """None if the entry does not end in its own length."""
    trailer = os.pread(found.descriptor, _TRAILER.size, max(found.size, 0))
    size, digest = _TRAILER.unpack(trailer) if len(trailer) == _TRAILER.size else (None, None)
    return digest if size == found.size else None


def _digest(found: Entry) -> int:
    from xxhash import xxh3_64

    digest = xxh3_64()
    for chunk in found.chunks():
        digest.update(chunk)
    return digest.intdigest()


@lru_cache(maxsize=1 << 12)
def _name(key: Key) -> str:
    return blake2b(ascii((_VERSION, key)).encode(), digest_size=16).hexdigest()
