"""Telling from one `stat` that a file or a folder has changed."""

import os
import time

Stamp = list[int]  # A list, so that it equals itself after a trip through JSON.
Attributes = tuple[int, ...]
"""A file's inode, and then what moves its change time without touching its bytes: links, mode, owner and group."""

_SECOND = 10**9
_FINE_TICK = _SECOND // 50  # Kernels take file times from a clock that moves every 1 to 10 ms.
_COARSE_TICK = 2 * _SECOND  # FAT, HFS+ and some network file systems keep whole seconds, or even ones.


def stamp(path: str) -> Stamp | None:
    """Size and times, or None if `path` is gone. The change time exposes tools that restore the mtime."""
    try:
        return _stamp_of(os.stat(path))
    except OSError:
        return None


def stamp_and_attributes(path: str) -> tuple[Stamp, Attributes]:
    """Both are empty if `path` is gone."""
    try:
        status = os.stat(path)
    except OSError:
        return [], ()
    return _stamp_of(status), (status.st_ino, status.st_nlink, status.st_mode, status.st_uid, status.st_gid)


def only_attributes_differ(before: tuple[Stamp, Attributes], now: tuple[Stamp, Attributes]) -> bool:
    """Whether a link, `chmod` or `chown` explains a new change time: the same inode has the same size and mtime."""
    return before[0][:2] == now[0][:2] and before[1][:1] == now[1][:1] and before[1] != now[1]


def settled_stamp(path: str) -> Stamp:
    """A stamp to take before reading `path`: any change that the read misses will alter it.

    Two changes within one tick of the file system's clock leave the same times, so this waits out the tick of a
    change that has only just happened: at most 40 ms, or 4 s where times are whole seconds.
    """
    status = os.stat(path)
    tick = _FINE_TICK if status.st_ctime_ns % _SECOND else _COARSE_TICK
    age = time.time_ns() - status.st_ctime_ns
    if abs(age) < tick:
        time.sleep((tick - age) / _SECOND)
    return _stamp_of(status)


def _stamp_of(status: os.stat_result) -> Stamp:
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
