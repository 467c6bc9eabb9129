"""Lock files, which work between threads, processes and machines, whatever locks the file system has.

A lock is a file that its holder creates exclusively, touches every second, and removes. Others take it over once it
goes untouched, or at once if `flock` shows that a holder on their own machine has died. A holder that was only stopped
then works beside its successor. So a lock may save work, but no result may depend on it.
"""

import errno
import fcntl
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from feedline._errors import printable
from feedline._log import announce, report
from feedline._ranks import global_rank
from feedline._storage.permissions import open_file

PATIENCE = 10.0
"""Seconds for which a lock may go untouched."""
GONE = (errno.ENOENT, errno.ESTALE)
"""The errors for a removed file. NFS gives the second if another machine removed it."""

_TOUCH_EVERY = 1.0
_REPORT_EVERY = 60.0
_USUAL_WAIT = 300.0  # Past this, every rank logs its wait: the builder may be stuck on its machine alone.
_LONGEST_WAIT = 6 * 3600.0


@contextmanager
def claim(path: str | Path, *, patience: float = PATIENCE, is_local: bool = False) -> Iterator[int | None]:
    """Takes the lock without waiting, and yields its descriptor, or None if a live process holds it.

    The file names its holder, unless only this machine uses the folder. If it `is_local`, the caller may fill it.
    """
    with ExitStack() as stack:
        descriptor = _create(path, stack)
        if descriptor is None and is_free(path, patience=patience, is_local=is_local):
            descriptor = _create(path, stack)
        if descriptor is not None and not is_local:
            os.write(descriptor, f"rank {global_rank()} (process {os.getpid()}) on {os.uname().nodename}".encode())
            show_progress(descriptor)
        yield descriptor


def show_progress(descriptor: int) -> None:
    """Renews a held lock's access time. Its modification time shows only that the holder's process runs."""
    _held.progress[descriptor] = time.time()
    _held.touch(descriptor)


def is_free(path: str | Path, *, patience: float = PATIENCE, is_local: bool = False) -> bool:
    """Whether no live process holds the lock. Removes the file of one that has died or stopped."""
    try:
        with ExitStack() as stack:
            # NFS locks only files that are open for writing.
            descriptor = os.open(path, os.O_RDWR if os.access(path, os.W_OK) else os.O_RDONLY)
            stack.callback(os.close, descriptor)
            is_unlocked = flock(descriptor, stack, wait=False)
            holder = "" if is_local else _holder(descriptor)
            if not (is_unlocked and (is_local or holder.endswith(f" on {os.uname().nodename}"))):
                # Release 0.1.0 leaves its empty lock files behind. But one may also be another machine's, just created.
                is_leftover = is_unlocked and not holder
                if abs(time.time() - os.fstat(descriptor).st_mtime) < (PATIENCE if is_leftover else patience):
                    return False
                if not is_leftover:
                    _report_takeover(holder or "another process", patience)
            remove_if_same(descriptor, path)
    except OSError as error:
        if error.errno not in GONE:
            raise
    return True


def wait_until_free(path: Path, task: str, patience: float = PATIENCE, beat: Callable[[], object] = bool) -> None:
    """Logs the wait once a minute as one for `task`, calls `beat` often, and raises `TimeoutError` after six hours."""
    start, pause, reports = time.monotonic(), 0.001, 0
    while not is_free(path, patience=patience):
        if (waited := time.monotonic() - start) > min((reports + 1) * _REPORT_EVERY, _LONGEST_WAIT):
            waiting, reports = f"Waited {waited:.0f} s for {holder_of(path)} to finish {task}", reports + 1
            if waited > _LONGEST_WAIT:
                raise TimeoutError(f"{waiting}.\nIf it is stuck, end it, or remove {printable(str(path))}.")
            (announce if waited < _USUAL_WAIT else report)(f"{waiting} (it holds {printable(str(path))}).")
        beat()
        time.sleep(pause := min(1.5 * pause, 0.25))


def holder_of(path: Path) -> str:
    """The lock's holder, for a message."""
    with suppress(OSError), open(path, "rb") as file:
        if holder := _holder(file.fileno()):
            return holder
    return "another process"


def flock(descriptor: int, until: ExitStack, *, wait: bool) -> bool:
    """Takes the kernel's lock until the stack closes. False if another holds it, or the file system has no locks."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except OSError:
        return False
    until.callback(_unlock, descriptor)
    return True


def is_same_file(descriptor: int, path: str | Path) -> bool:
    """Whether `path` still names the open file, which another process may have renamed or removed."""
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except OSError as error:
        if error.errno not in GONE:
            raise
        return False


def remove_if_same(descriptor: int, path: str | Path) -> None:
    if is_same_file(descriptor, path):
        with suppress(FileNotFoundError):
            os.unlink(path)


def _create(path: str | Path, stack: ExitStack) -> int | None:
    try:
        descriptor = open_file(path, os.O_RDWR | os.O_CREAT | os.O_EXCL)
    except FileExistsError:
        return None
    stack.callback(os.close, descriptor)
    flock(descriptor, stack, wait=True)
    if not is_same_file(descriptor, path):  # Another process saw it before it was locked, and took it for abandoned.
        return None
    stack.callback(remove_if_same, descriptor, path)
    stack.enter_context(_held.touching(descriptor))
    return descriptor


def _unlock(descriptor: int) -> None:
    with suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # Closing would leave the lock with a forked child.


def _holder(descriptor: int) -> str:
    return printable(os.pread(descriptor, 512, 0).decode(errors="replace"))


@cache
def _report_takeover(holder: str, patience: float) -> None:
    report(f"Taking over work in the cache from {holder}, which has not responded for {patience:.0f} s.")


class _HeldLocks:
    """This process's locks, and the thread that touches them while there are any."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.progress: dict[int, float] = {}
        """For each descriptor, when its work last got further."""
        self._mutex, self._has_thread = threading.Lock(), False

    @contextmanager
    def touching(self, descriptor: int) -> Iterator[None]:
        try:
            with self._mutex:
                self.progress[descriptor] = time.time()
                if not self._has_thread:
                    threading.Thread(target=self._serve, name="feedline-locks", daemon=True).start()
                    self._has_thread = True
            yield
        finally:
            with self._mutex:  # Or the thread might touch the next file that gets this descriptor.
                self.progress.pop(descriptor, None)

    def touch(self, descriptor: int) -> None:
        """Sets the times by this machine's clock, since a file server's is more often wrong."""
        with suppress(OSError):
            os.utime(descriptor, (self.progress[descriptor], time.time()))

    def _serve(self) -> None:
        while True:
            time.sleep(_TOUCH_EVERY)
            with self._mutex:
                if not self.progress:
                    self._has_thread = False
                    return
                for descriptor in self.progress:
                    self.touch(descriptor)


_held = _HeldLocks()
os.register_at_fork(after_in_child=_held.reset)
