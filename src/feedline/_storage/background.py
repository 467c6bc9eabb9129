"""The threads that fetch early. Their work is only ever a hint: a reader fetches by itself whatever is missing."""

import atexit
import os
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import suppress

_THREADS = 64
_MOST_WAITING = 1 << 16
_REPEAT_AFTER = 10.0  # Seconds, after which what was fetched may have left the cache.
_IDLE_SECONDS = _EXIT_SECONDS = 2.0
_NAME = "feedline-fetch"


class _Background:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._changed = threading.Condition()
        self._waiting: OrderedDict[Hashable, Callable[[], object]] = OrderedDict()
        self._recent: OrderedDict[Hashable, float] = OrderedDict()
        self._threads = self._busy = 0

    def submit(self, key: Hashable, job: Callable[[], object]) -> None:
        """Drops the job if too many wait, or one with this key came lately for the same cache. Never blocks."""
        now, key = time.monotonic(), (key, os.environ.get("FEEDLINE_CACHE"))
        with self._changed:
            while self._recent and now - next(iter(self._recent.values())) > _REPEAT_AFTER:
                self._recent.popitem(last=False)
            if key in self._recent or len(self._waiting) >= _MOST_WAITING:
                return
            self._recent[key], self._waiting[key] = now, job
            if self._threads < min(self._busy + len(self._waiting), _THREADS):
                threading.Thread(target=self._serve, name=_NAME, daemon=True).start()
                self._threads += 1
            self._changed.notify()

    def stop(self) -> None:
        """Drops the jobs that wait, and gives the running ones a moment to leave native code."""
        deadline = time.monotonic() + _EXIT_SECONDS
        while True:
            with self._changed:
                self._waiting.clear()
                self._recent.clear()
                if not self._busy or time.monotonic() > deadline:
                    return
            time.sleep(0.01)

    def _serve(self) -> None:
        while True:
            with self._changed:
                if not self._changed.wait_for(lambda: self._waiting, _IDLE_SECONDS):
                    self._threads -= 1
                    return
                _, job = self._waiting.popitem(last=False)
                self._busy += 1
            with suppress(Exception):  # The reader meets it again, and can say which record it wanted.
                job()
            with self._changed:
                self._busy -= 1


def is_in_background() -> bool:
    return threading.current_thread().name == _NAME


background = _Background()
os.register_at_fork(after_in_child=background.reset)
atexit.register(background.stop)
