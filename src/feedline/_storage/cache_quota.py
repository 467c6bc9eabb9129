"""The block cache's quota, and the ledger file that counts its bytes."""

import errno
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from feedline._errors import DataError, printable
from feedline._storage import lock
from feedline._storage.block_folder import BlockFolder, remove_unused
from feedline._storage.permissions import make_folder, open_file

PARTIAL = ".partial"

_LARGEST_DEFAULT = 200 * 10**9
_MOST_ENTRIES = 1 << 21  # An entry counts as at least this share of the quota, or tiny ones would use up inodes.
_KEPT = 0.9  # Eviction lists the folder, so it frees a tenth of the quota at once.
_LEDGER, _LEDGER_LOCK = "ledger", "ledger.lock"
_OPEN_ON_NFS = ".nfs"  # NFS gives this prefix to a removed file until it is closed.
_SIZE = re.compile(r"(\d+(?:\.\d+)?) ?(?:([kmgt])(i?))?b?", re.IGNORECASE)


class QuotaError(DataError, OSError):
    """The quota is too small or invalid. Also an I/O error, because no record is at fault."""

    errno = errno.ENOSPC


def capacity(folder: BlockFolder) -> int:
    """A machine's quota: `FEEDLINE_CACHE_SIZE`, else half of its share of the disk's space, up to 200 GB."""
    if not (chosen := os.environ.get("FEEDLINE_CACHE_SIZE", "").strip()):
        return _default(folder)
    if not (match := _SIZE.fullmatch(chosen)):
        problem = f"FEEDLINE_CACHE_SIZE is {chosen!r}, which is not a size."
        raise QuotaError(f'{problem}\nSet it to bytes, or as in "500GB" or "2TiB".')
    number, prefix, is_binary = match.groups()
    return int(float(number) * (1024 if is_binary else 1000) ** " kmgt".index((prefix or " ").lower()))


def in_units(size: float) -> str:
    """A size in bytes, rounded up, in a form that `FEEDLINE_CACHE_SIZE` takes."""
    power = min((len(str(int(size))) - 1) // 3, 4)
    return f"{-(-size * 10 // 1000**power) / 10:g}{('B', 'kB', 'MB', 'GB', 'TB')[power]}"


def grow(folder: BlockFolder, descriptor: int, size: int) -> None:
    """Extends an entry that is being written to `size`, first evicting the least recently used if it would not fit.

    The ledger is one number, raised before the bytes are written. So a kill can only leave it too high, which brings
    the next count of the folder forward.
    """
    quota, least = capacity(folder), capacity(folder) // _MOST_ENTRIES
    if size > quota:
        raise QuotaError(
            f"{printable(folder.path)}: one block takes more than the {in_units(quota)} that the cache may hold.\n"
            "Raise FEEDLINE_CACHE_SIZE, or store the data in smaller files or row groups."
        )
    with _ledger(folder.path) as ledger:
        before, written = os.fstat(descriptor).st_size, os.pread(ledger, 8, 0)
        more = max(size, least) - (before and max(before, least))
        total = int.from_bytes(written, "little")
        if len(written) < 8 or total + more > quota:
            remove_unused(folder)
            total = _evict(folder.path, int(quota * _KEPT) - more, least)
        os.pwrite(ledger, (total + more).to_bytes(8, "little"), 0)
        os.ftruncate(descriptor, size)


def finished_in(folder: Path) -> list[Path]:
    """The entries of the block cache in this folder, if it is one."""
    return list(filter(Path.is_file, folder.glob("[0-9a-f]" * 32))) if (folder / _LEDGER).exists() else []


def clear(folder: Path) -> None:
    """Removes the finished entries. It is safe beside running jobs, since entries that are being written stay."""
    for path in finished_in(folder):
        path.unlink(missing_ok=True)
    with suppress(FileNotFoundError):
        os.truncate(folder / _LEDGER, 0)  # The next writer counts the folder again.


@contextmanager
def _ledger(folder: str) -> Iterator[int]:
    """The ledger's descriptor, locked. Every write needs it, so a lock file is used only where there is no `flock`."""
    make_folder(folder)
    with ExitStack() as stack:
        stack.callback(os.close, ledger := open_file(os.path.join(folder, _LEDGER), os.O_RDWR | os.O_CREAT))
        if not lock.flock(ledger, stack, wait=True):
            while stack.enter_context(lock.claim(path := Path(folder, _LEDGER_LOCK))) is None:
                lock.wait_until_free(path, "counting the block cache")
        yield ledger


def _evict(folder: str, target: int, least: int) -> int:
    """Evicts down to `target` and returns the bytes left. Abandoned partial files go first, and live ones stay."""
    entries = {}  # By inode, since one that is finished meanwhile shows under two names, or under only its old one.
    for _ in range(2):
        for entry in os.scandir(folder):
            with suppress(FileNotFoundError):
                is_entry = entry.is_file() and not entry.name.startswith((_LEDGER, _OPEN_ON_NFS))
                if is_entry and entry.inode() not in entries and not _remove_abandoned(entry.path):
                    status = entry.stat()
                    entries[entry.inode()] = status.st_mtime_ns, max(status.st_size, least), entry.path
    total = sum(size for _, size, _ in entries.values())
    for _, size, path in sorted(entries.values()):
        if total > target and not path.endswith(PARTIAL):
            with suppress(FileNotFoundError):
                os.unlink(path)
            total -= size
    return total


def _remove_abandoned(path: str) -> bool:
    return path.endswith(PARTIAL) and lock.is_free(path, is_local=True)


@cache
def _default(folder: BlockFolder) -> int:
    used = 0
    with suppress(OSError), open(os.path.join(folder.path, _LEDGER), "rb") as ledger:
        used = int.from_bytes(ledger.read(8), "little")
    free = shutil.disk_usage(next(filter(Path.is_dir, (Path(folder.path), *Path(folder.path).parents)))).free
    return min((free // folder.machines + used) // 2, _LARGEST_DEFAULT)
