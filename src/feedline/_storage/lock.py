"""A lock between threads and processes that dies with its holder."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

log = logging.getLogger("feedline")

_REPORT_EVERY = 60.0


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
            waiting = f"Waited {time.monotonic() - start:.0f} s for another process to finish {task}"
            if time.monotonic() - start >= timeout:
                raise TimeoutError(f"{waiting}.\nIf it is stuck, end the process that holds {path}.") from None
            log.warning("%s (it holds %s).", waiting, path)
    try:
        yield
    finally:
        lock.release()
