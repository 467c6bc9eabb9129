"""Worker threads, for work that releases the GIL."""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

from numpy.typing import DTypeLike, NDArray

from feedline._workers.buffers import BufferPool
from feedline._workers.pool import Function, Pool, settle
from feedline._workers.workspace import Workspace

_CLOSE_SECONDS = 5.0


class Threads(Pool, Workspace):
    """A thread that comes free joins a started task before it starts another, so few batches are open at once."""

    def __init__(self, function: Function, workers: int, buffers: BufferPool) -> None:
        self._function = function
        self._buffers = buffers
        self._queue: deque[tuple[Future[Any], Function, Any]] = deque()
        self._changed = threading.Condition()
        self._closed = False
        self._threads = [threading.Thread(target=self._work, name=f"feedline-{n}", daemon=True) for n in range(workers)]
        for thread in self._threads:
            thread.start()

    def submit(self, task: Any) -> Future[Any]:
        future: Future[Any] = Future()
        with self._changed:
            if self._closed:
                future.cancel()
            else:
                self._queue.append((future, self._function, task))
                self._changed.notify()
        return future

    def close(self) -> None:
        with self._changed:
            self._closed = True
            while self._queue:
                self._queue.pop()[0].cancel()
            self._changed.notify_all()
        deadline = time.monotonic() + _CLOSE_SECONDS
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join(max(0.0, deadline - time.monotonic()))

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        return self._buffers.empty(shape, dtype)

    def together(self, work: Callable[[], object]) -> None:
        calls: list[Future[Any]] = [Future() for _ in self._threads[1:]]
        with self._changed:
            self._queue.extendleft((call, lambda _task, _workspace: work(), None) for call in calls)
            self._changed.notify(len(calls))
        try:
            work()
        finally:
            started = [call for call in calls if not call.cancel()]
            wait(started)  # They write into this task's memory. The caller's timeout bounds the whole task.
        for call in started:
            call.result()

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue or self._closed)
                if self._closed:
                    return
                job = self._queue.popleft()
            settle(*job, self)
            del job  # An idle thread must not keep a batch's buffer from the pool.
