"""The threads that index, list and prefetch. They are daemons, so a blocked read cannot keep the process alive."""

import atexit
import os
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Executor, Future
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")

_PREFETCH_THREADS = 64
_MOST_WAITING = 1 << 16
_REPEAT_AFTER = 10.0  # Seconds, after which what was fetched may have left the cache.
_IDLE_SECONDS = _EXIT_SECONDS = 2.0
_WAKE_SECONDS = 0.25
_NAME = "feedline-fetch"


class _WakingFuture(Future[T]):
    """Python sleeps through a signal that comes just before a wait starts, so this one never waits for long."""

    def result(self, timeout: float | None = None) -> T:
        while timeout is None and not self.done():
            with suppress(TimeoutError):
                self.exception(_WAKE_SECONDS)
        return super().result(timeout)


class DaemonPool(Executor):
    """A thread pool that Ctrl-C can leave. `ThreadPoolExecutor` waits for every thread, even at exit."""

    def __init__(self, size: int, name: str, idle_seconds: float = 0) -> None:
        self._size, self._name, self._idle_seconds = size, name, idle_seconds
        self.reset()

    def reset(self) -> None:
        self._lock = threading.RLock()
        self._added, self._finished = threading.Condition(self._lock), threading.Condition(self._lock)
        self._waiting: OrderedDict[Hashable, Callable[[], object]] = OrderedDict()
        self._threads = self._busy = 0

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        def run() -> None:
            try:
                if future.set_running_or_notify_cancel():
                    future.set_result(function(*args, **kwargs))
            except BaseException as error:
                future.set_exception(error)

        self._add(future := _WakingFuture[T](), run)
        return future

    def stop(self, timeout: float | None = _EXIT_SECONDS) -> None:
        """Drops the jobs that wait, and gives the running ones time to leave native code."""

        def is_idle() -> bool:
            self._waiting.clear()  # Each time, since a running job may add more.
            return not self._busy

        with self._lock:
            self._finished.wait_for(is_idle, timeout)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.stop(None if isinstance(error, Exception | None) else _EXIT_SECONDS)

    def _add(self, key: Hashable, job: Callable[[], object]) -> None:
        with self._lock:
            self._waiting[key] = job
            if self._threads < min(self._busy + len(self._waiting), self._size):
                threading.Thread(target=self._serve, name=self._name, daemon=True).start()
                self._threads += 1
            self._added.notify()

    def _serve(self) -> None:
        while True:
            with self._lock:
                if not self._added.wait_for(lambda: self._waiting, self._idle_seconds):
                    self._threads -= 1
                    return
                _, job = self._waiting.popitem(last=False)
                self._busy += 1
            with suppress(Exception):  # A failed prefetch fails again in the reader, which can name the record.
                job()
            with self._lock:
                self._busy -= 1
                self._finished.notify_all()


class _Prefetcher(DaemonPool):
    """Its jobs are only hints: a reader fetches by itself whatever is missing."""

    def reset(self) -> None:
        super().reset()
        self._recent: OrderedDict[Hashable, float] = OrderedDict()

    def hint(self, key: Hashable, job: Callable[[], object]) -> None:
        """Drops the job if too many wait, or one with this key came lately for the same cache. Never blocks."""
        now, key = time.monotonic(), (key, os.environ.get("FEEDLINE_CACHE"))
        with self._lock:
            while self._recent and now - next(iter(self._recent.values())) > _REPEAT_AFTER:
                self._recent.popitem(last=False)
            if key not in self._recent and len(self._waiting) < _MOST_WAITING:
                self._recent[key] = now
                self._add(key, job)

    def stop(self, timeout: float | None = _EXIT_SECONDS) -> None:
        with self._lock:
            super().stop(timeout)
            self._recent.clear()


def is_in_background() -> bool:
    return threading.current_thread().name == _NAME


background = _Prefetcher(_PREFETCH_THREADS, _NAME, _IDLE_SECONDS)
os.register_at_fork(after_in_child=background.reset)
atexit.register(background.stop)
