"""Worker threads, for work that releases the GIL."""

from __future__ import annotations

import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, wait
from typing import Any

from numpy.typing import DTypeLike, NDArray

from feedline._storage import heartbeat
from feedline._workers.buffers import BufferPool
from feedline._workers.pool import Function, FutureJob, Heartbeat, Job, Pool
from feedline._workers.workspace import Workspace

_CLOSE_SECONDS = 5.0


class _Closed(BaseException):
    """Ends a task that waits for storage. It is no `Exception`, so that nothing takes it for a bad record."""


class Threads(Pool):
    """A pool of threads. A free one helps with a running task before it starts another, so few batches are open."""

    def __init__(self, function: Function, workers: int, buffers: BufferPool, owns_process: bool = False) -> None:
        super().__init__()
        self.buffers, self.owns_process = buffers, owns_process
        self._function = function
        self._queue: deque[tuple[Future[Any], Function, Any]] = deque()
        self._changed = threading.Condition()
        self._closed = False
        self.workers: list[_Worker] = []
        self.workers.extend(_Worker(self) for _ in range(workers))

    def submit(self, task: Any) -> Job:
        future: Future[Any] = Future()
        with self._changed:
            if self._closed:
                future.cancel()
            else:
                self._queue.append((future, self._function, task))
                self._changed.notify()
        return _ThreadJob(self, future)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            while self._queue:
                self._queue.pop()[0].cancel()
            self._changed.notify_all()
        deadline = time.monotonic() + _CLOSE_SECONDS
        for worker in self.workers:
            if worker.thread is not threading.current_thread():
                worker.thread.join(max(0.0, deadline - time.monotonic()))

    def together(self, work: Callable[[], object]) -> None:
        calls: list[Future[Any]] = [Future() for _ in self.workers[1:]]
        with self._changed:
            self._queue.extendleft((call, lambda _task, _workspace: work(), None) for call in calls)
            self._changed.notify(len(calls))
        try:
            work()
        finally:
            started = [call for call in calls if not call.cancel()]
            wait(started)  # The helpers write into this task's memory. The caller's timeout bounds the wait.
        for call in started:
            call.result()

    def next_call(self, worker: _Worker) -> tuple[Future[Any], Function, Any] | None:
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._closed or worker.retired)
            if self._closed or worker.retired:
                self._changed.notify()
                return None
            return self._queue.popleft()

    def require_open(self) -> None:
        if self._closed:
            raise _Closed

    def hasten(self, future: Future[Any]) -> None:
        """Moves a call to the front of the queue, or it would wait one timeout for each stalled call ahead of it."""
        with self._changed:
            self._queue = deque(sorted(self._queue, key=lambda call: call[0] is not future))

    def replace(self, worker: _Worker) -> None:
        """Starts a new thread in this one's place. A thread cannot be killed, so it ends only if its call returns."""
        worker.retired = True
        self.workers[self.workers.index(worker)] = _Worker(self)


def stack_of(thread: int) -> str:
    frame = sys._current_frames().get(thread)  # noqa: SLF001
    return "".join(traceback.format_stack(frame)) if frame else ""


class _Worker(Workspace):
    def __init__(self, pool: Threads) -> None:
        super().__init__(owns_process=pool.owns_process)
        self._pool = pool
        self.running: Future[Any] | None = None
        self.retired = False
        self.thread = threading.Thread(target=self._work, name="feedline-worker", daemon=True)
        self.thread.start()

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        return self._pool.buffers.empty(shape, dtype)

    def together(self, work: Callable[[], object]) -> None:
        self._pool.together(work)

    def _work(self) -> None:
        with heartbeat.listening(self._pool.require_open):
            while self._run_next():
                self.running = None  # An idle thread must not keep a batch's buffer from the pool.

    def _run_next(self) -> bool:
        if (call := self._pool.next_call(self)) is None:
            return False
        self.running, function, task = call
        self.beat()
        if self.running.set_running_or_notify_cancel():
            try:
                self.running.set_result(function(task, self))
            except _Closed:
                self.running.set_exception(CancelledError())
            except BaseException as error:
                self.running.set_exception(error)
        return True


class _ThreadJob(FutureJob):
    _pool: Threads

    def heartbeat(self) -> Heartbeat:
        if worker := self._worker():
            return Heartbeat(worker.beats[0], worker.beats[1])
        return Heartbeat(sum(worker.beats[0] for worker in self._pool.workers))

    def stack(self) -> str:
        return stack_of((self._worker() or self._pool.workers[0]).thread.ident or 0)

    def give_up(self) -> None:
        worker = self._worker()
        if worker or self.future.running():  # Its thread may have been retired to make room for another job.
            super().give_up()
        else:
            self._pool.hasten(self.future)
        self._pool.replace(worker or self._pool.workers[0])

    def _worker(self) -> _Worker | None:
        return next((worker for worker in self._pool.workers if worker.running is self.future), None)
