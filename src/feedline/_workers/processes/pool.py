"""The training process's side of the workers."""

from __future__ import annotations

import os
import select
import signal
import socket
import threading
import time
from collections import deque
from concurrent.futures import CancelledError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline._workers.pool import Function, Heartbeat, Job, Pool, WorkerLost
from feedline._workers.processes.batches import Loans
from feedline._workers.processes.channel import Channel
from feedline._workers.processes.forkserver import ForkServer
from feedline._workers.processes.memory import lay_out, map_file, unnamed_file
from feedline._workers.processes.preload import worth_preloading
from feedline._workers.processes.recorder import STACK_SIGNAL, Recorder
from feedline._workers.serialization import Failure, Serialized, dumps, load_result, serialize, setting_aside
from feedline._workers.task import Task

_POLL_SECONDS = 0.1
_PAUSE_SECONDS = 0.005
_FAILED_STARTS = 8  # In a row, and for each worker.


class Processes(Pool):
    """A pool of processes. It has no thread: tasks are sent at once, and replies are read while the caller waits."""

    def __init__(self, function: Function, workers: int) -> None:
        super().__init__()
        self._serialized, self._spans, sent = _share(function)
        self._preload, self._class_keys = worth_preloading(sent.modules), sent.class_keys
        self._lock = threading.RLock()
        self._closed = False
        self._failed_starts = 0
        self._orphans: list[_ProcessJob] = []
        self._fork_server = ForkServer(self._preload)
        self._workers = [self._start() for _ in range(workers)]

    def submit(self, task: Task) -> Job:
        job = _ProcessJob(self, dumps(task, self._class_keys), task.affinity)
        with self._lock:
            self._require_open()
            self._assign(job)
        return job

    def close(self) -> None:
        self._closed = True
        with self._lock:
            if self._workers:
                self._fork_server.stop()
                while self._workers:
                    self._workers.pop().close()
                os.close(self._serialized)

    def poll(self) -> None:
        self.pump(None, 0)

    def pump(self, awaited: _ProcessJob | None, seconds: float) -> None:
        """Reads the replies that have arrived, waiting up to `seconds` for one."""
        with self._lock:
            self._require_open()
            for worker in self._workers:
                if worker.is_out_of_step:
                    worker.recorder.signal(signal.SIGKILL)
                    self._renew(worker)
            self._assign_orphans(awaited)
            poll, workers = select.poll(), {worker.channel.socket.fileno(): worker for worker in self._workers}
            for descriptor, worker in workers.items():
                poll.register(descriptor, select.POLLIN | (select.POLLOUT if worker.channel.unsent else 0))
            for descriptor, _ in poll.poll(min(seconds, _POLL_SECONDS) * 1000):
                self._receive(workers[descriptor])

    def give_up(self, worker: _Worker) -> None:
        with self._lock:
            self._require_open()
            loss = WorkerLost("stalled", worker.recorder.heartbeat().record, worker.stack(), stalled=True)
            if not worker.recorder.signal(signal.SIGKILL):  # It was never forked.
                self._fork_server.stop()
            self._replace(worker, loss)

    def _receive(self, worker: _Worker) -> None:
        worker.is_out_of_step = True
        worker.channel.flush()
        try:
            replies = worker.channel.receive()
        except EOFError:
            recorder = worker.recorder
            self._replace(worker, WorkerLost(recorder.ending(), recorder.heartbeat().record, recorder.new_text()))
            return
        for reply in replies:
            if isinstance(reply, Failure):
                raise reply.exception()
            self._failed_starts = 0
            worker.jobs[0].end(worker.loans.open(reply, worker.channel.descriptors))
            worker.jobs.popleft()
        worker.is_out_of_step = False

    def _replace(self, worker: _Worker, loss: WorkerLost) -> None:
        starting = worker.recorder.heartbeat().starting
        self._failed_starts = self._failed_starts + 1 if starting else 0
        if starting and (loss.stalled or self._failed_starts > _FAILED_STARTS * len(self._workers)):
            raise RuntimeError(
                f"Worker processes fail to start: the last one {loss.how} while loading the pipeline.\n{loss.stack}"
                'Fix what unpickling or importing it does, or pass executor="thread".'
            )
        time.sleep(_PAUSE_SECONDS * min(self._failed_starts, 20))  # Or a brief fault could use up every attempt.
        self.losses.append(loss)
        if worker.jobs and not starting:
            worker.jobs[0].end(loss)
        self._renew(worker)

    def _renew(self, worker: _Worker) -> None:
        worker.is_out_of_step = True
        self._orphans += [job for job in worker.jobs if job.is_wanted]
        for job in worker.jobs:
            job.worker = None
        worker.jobs.clear()
        self._workers[self._workers.index(worker)] = self._start()
        worker.close()

    def _assign_orphans(self, awaited: _ProcessJob | None) -> None:
        """Resends lost workers' jobs, the awaited one first, or it would wait a timeout for each stall ahead of it."""
        self._orphans.sort(key=lambda job: job is not awaited)
        while self._orphans:
            if (job := self._orphans[0]).is_wanted and job.worker is None:
                self._assign(job)
            del self._orphans[0]

    def _start(self) -> _Worker:
        if not self._fork_server.is_alive:
            self._fork_server.stop()
            self._fork_server = ForkServer(self._preload)
        ours, theirs = socket.socketpair()
        with theirs:
            worker = _Worker(ours)
            self._fork_server.fork(theirs, worker.recorder, self._serialized, self._spans)
        return worker

    def _assign(self, job: _ProcessJob) -> None:
        workers = self._workers if job.affinity is None else [self._workers[job.affinity % len(self._workers)]]
        worker = min(workers, key=lambda worker: len(worker.jobs))
        was_out_of_step, worker.is_out_of_step = worker.is_out_of_step, True
        worker.jobs.append(job)
        job.worker = worker
        worker.channel.send((job.task, worker.loans.returned()))
        worker.is_out_of_step = was_out_of_step

    def _require_open(self) -> None:
        if self._closed:
            raise CancelledError


class _Worker:
    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self.channel = Channel(connection)
        self.recorder = Recorder()
        self.loans = Loans()
        self.jobs: deque[_ProcessJob] = deque()
        """The jobs that were sent and not answered, in the order that the worker takes them."""
        self.is_out_of_step = False
        """Stays set if an exception, say from a signal handler, cuts a message. Replies could go to the wrong jobs."""

    def stack(self) -> str:
        if self.recorder.signal(STACK_SIGNAL):
            time.sleep(_POLL_SECONDS * 2)
        return self.recorder.new_text()

    def close(self) -> None:
        self.channel.socket.close()
        for descriptor in (self.recorder.descriptor, *self.channel.descriptors):
            os.close(descriptor)
        for job in self.jobs:
            job.worker = None


class _ProcessJob(Job):
    def __init__(self, pool: Processes, task: bytes, affinity: int | None) -> None:
        self.task, self.affinity = task, affinity
        self.worker: _Worker | None = None
        self.is_wanted = True
        self._pool = pool
        self._outcome: list[Any] | WorkerLost | None = None

    def end(self, outcome: list[Any] | WorkerLost) -> None:
        self._outcome, self.worker, self.is_wanted = outcome, None, False

    def wait(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self._outcome is None and (left := deadline - time.monotonic()) > 0:
            self._pool.pump(self, left)
        return self._outcome is not None

    def result(self) -> Any:
        assert self._outcome is not None
        if isinstance(self._outcome, WorkerLost):
            raise self._outcome
        return load_result(self._outcome[0], self._outcome[1:])

    def cancel(self) -> None:
        self.is_wanted = False

    def give_up(self) -> None:
        if self.worker:
            self._pool.give_up(self.worker)

    def heartbeat(self) -> Heartbeat:
        return self.worker.recorder.heartbeat() if self.worker else Heartbeat(0)

    def stack(self) -> str:
        return self.worker.stack() if self.worker else ""


def _share(function: Function) -> tuple[int, list[slice], Serialized]:
    """A shared file with the pickled function and its arrays, the span of each in the file, and what was pickled."""
    arrays: list[NDArray[np.uint8]] = []
    serialized = serialize(function, setting_aside(arrays))
    pieces = [np.frombuffer(serialized.data, np.uint8), *arrays]
    spans, size = lay_out(pieces)
    descriptor = unnamed_file(size)
    memory = map_file(descriptor)
    for piece, span in zip(pieces, spans, strict=True):
        memory[span] = piece
    return descriptor, spans, serialized
