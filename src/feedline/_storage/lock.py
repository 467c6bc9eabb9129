"""File locks, which work between threads and processes and are released when their holder dies."""

import errno
import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from feedline._log import announce, report

_REPORT_EVERY = 60.0
_USUAL_WAIT = 300.0  # Past this, every rank logs its wait: the builder may be stuck on its machine alone.


@contextmanager
def locked(path: Path, task: str, timeout: float = 6 * 3600) -> Iterator[None]:
    """Hold the lock at `path`. A wait is logged once a minute as one for `task`, and ends after `timeout` seconds."""
    from filelock import FileLock, Timeout  # Slow to import, and a warm cache needs no lock.

    lock = FileLock(path)
    start = time.monotonic()
    while not lock.is_locked:
        try:
            lock.acquire(timeout=min(timeout, _REPORT_EVERY))
        except Timeout:
            waited = time.monotonic() - start
            waiting = f"Waited {waited:.0f} s for another process to finish {task}"
            if waited >= timeout:
                raise TimeoutError(f"{waiting}.\nIf it is stuck, end the process that holds {path}.") from None
            (announce if waited < _USUAL_WAIT else report)(f"{waiting} (it holds {path}).")
    try:
        yield
    finally:
        lock.release()


@contextmanager
def flock(path: str | Path, *, wait: bool = False, create: bool = True, optional: bool = False) -> Iterator[int | None]:
    """Opens and locks a file, and yields its descriptor, or None if another holds the lock and `wait` is false.

    On a file system without locks, an `optional` lock counts as taken.
    """
    with ExitStack() as stack:
        descriptor = os.open(path, os.O_RDWR | (os.O_CREAT if create else 0), 0o666)
        stack.callback(os.close, descriptor)
        is_ours = True
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # Closing would leave it with a forked child.
        except OSError as error:
            is_ours = error.errno not in (errno.EWOULDBLOCK, errno.EACCES)
            if is_ours and not optional:
                raise
        yield descriptor if is_ours else None


def is_same_file(descriptor: int, path: str) -> bool:
    """Whether `path` still names the open file, which the lock's last holder may have renamed or removed."""
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except FileNotFoundError:
        return False
