"""The thread that stores plans before they are needed."""

import atexit
import os
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError

from feedline._storage import heartbeat
from feedline._storage.background import DaemonPool

_pool = DaemonPool(1, "feedline-plan")
_is_exiting = threading.Event()


def plan_ahead(build: Callable[[], object]) -> None:
    """Never blocks. `build` may fail or never run, so whoever needs its plan must be able to build it too.

    When the process exits, the build ends at its next heartbeat, and leaves neither a lock nor a partial file. A
    process that skips `atexit`, as a killed one does, leaves a lock that the next builder takes over.
    """

    def run() -> None:
        with heartbeat.listening(_require_running):
            build()

    _pool.submit(run)


def _require_running() -> None:
    if _is_exiting.is_set():
        raise CancelledError


@atexit.register
def _stop() -> None:
    _is_exiting.set()
    _pool.stop()


os.register_at_fork(after_in_child=_pool.reset)
