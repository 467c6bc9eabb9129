"""A lock between threads and processes that dies with its holder."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from feedline._log import announce, report

_REPORT_EVERY = 60.0
_USUAL_WAIT = 300.0  # Past this, a rank speaks up: the builder may be stuck on its machine alone.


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
