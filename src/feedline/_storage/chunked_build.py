"""Builds a large result in chunks, on every process that needs it, with no barrier.

A chunk is a pure function of its number, and the first whole copy of it stays. Locks only keep two processes from
doing the same work.
"""

import os
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from feedline._log import report
from feedline._storage import heartbeat, lock
from feedline._storage.atomic import atomic_write
from feedline._storage.cache_errors import RemovedError, explained
from feedline._storage.permissions import make_folder
from feedline._storage.progress import Progress

Finish = Callable[[], Iterable[Any] | None]
"""Waits for a chunk, and returns its bytes in one or more buffers, or None if it has published the chunk itself."""
Start = Callable[[int], Callable[[], Iterable[Any]]]
"""Starts making the chunk with this number, and returns a `Finish` that gives its bytes."""

PROGRESS_IS_KEPT = "The finished pieces are kept."

_STALL_SECONDS = 600.0  # Seconds in which no chunk appears, after which even live processes' locks are ignored.
_POLL_SECONDS = 0.05


class ChunkedBuild:
    """The numbered chunk files of one folder, whose name must be a key of everything that they depend on."""

    def __init__(self, folder: Path, count: int, suffix: str) -> None:
        self.folder = folder
        self.count = count
        self._suffix = suffix

    def path(self, number: int) -> Path:
        return self.folder / f"{number:06}{self._suffix}"

    def build(self, start: Callable[[int], Finish], *, at_once: int, task: str) -> None:
        """Makes the chunks that no other process makes, and returns when all exist. `task` is for messages."""
        make_folder(self.folder)
        present = set(os.listdir(self.folder))
        missing = deque(number for number in range(self.count) if self.path(number).name not in present)
        running: deque[tuple[int, ExitStack, Finish]] = deque()
        left, since = len(missing), time.monotonic()
        with Progress(task, self.count) as progress, ExitStack() as cleanup:
            while missing or running:
                for _ in range(len(missing)):
                    if len(running) >= at_once:
                        break
                    number = missing.popleft()
                    with ExitStack() as claim:
                        is_ours = self._claim(number, claim, waited=time.monotonic() - since)
                        if self.path(number).exists():
                            continue
                        if is_ours:
                            finish = start(number)
                            running.append((number, cleanup.enter_context(claim.pop_all()), finish))
                        else:
                            missing.append(number)
                if running:
                    number, claim, finish = running.popleft()
                    with claim:
                        if (buffers := finish()) is not None:
                            publish(self.path(number), buffers, task)
                elif missing:
                    time.sleep(_POLL_SECONDS)
                if len(missing) + len(running) < left:
                    left, since = len(missing) + len(running), time.monotonic()
                    heartbeat.beat()  # A stream's worker may be the one that waits here.
                progress.update(self.count - left)
        self._remove_leftovers()

    def _claim(self, number: int, claim: ExitStack, waited: float) -> bool:
        if self.path(number).exists():
            return False
        if claim.enter_context(lock.claim(path := self.path(number).with_suffix(".lock"))) is not None:
            return True
        if is_stalled := waited > _STALL_SECONDS:
            report(f"Taking over work in the cache from {lock.holder_of(path)}, after a wait of {waited:.0f} s.")
        return is_stalled

    def _remove_leftovers(self) -> None:
        for name in os.listdir(self.folder):
            if name[0].isdigit() and name.endswith((".lock", ".partial")):
                with suppress(OSError):
                    (self.folder / name).unlink()


def publish(path: Path, buffers: Iterable[Any], task: str) -> None:
    """Writes a file whole or not at all. Another process may be writing the same bytes."""
    try:
        with explained(path.parent, task, PROGRESS_IS_KEPT), atomic_write(path, replace=False) as file:
            file.writelines(buffers)
    except RemovedError:
        if not path.exists():  # Otherwise the process that finished first has removed our partial file.
            raise
