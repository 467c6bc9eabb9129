"""A Ray cluster as a pool, which the supervisor watches as it does local processes."""

from __future__ import annotations

import os
from concurrent import futures
from itertools import count
from typing import Any

import numpy as np
import ray
from numpy.typing import NDArray
from ray import exceptions
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from feedline._workers.buffers import BufferPool
from feedline._workers.pool import Function, Heartbeat, Job, Pool, WorkerLost
from feedline._workers.serialization import load_result, serialize, setting_aside
from feedline._workers.workspace import NO_RECORD
from feedline.ray._worker import Board, Reply, Report, call, work

_LARGE_IN_A_FUNCTION = 16 << 20  # Shared arrays are read-only, and a smaller one may be a function's scratch space.
_CLOSE_SECONDS = 1.0
RESERVED: dict[str, Any] = {"max_retries": 0, "num_returns": 1, "retry_exceptions": False}
"""Ray options that the user may not set, because the supervisor must see each lost worker."""
_LOSSES = {
    exceptions.OutOfMemoryError: "was killed by Ray for want of memory",
    exceptions.WorkerCrashedError: "died on the Ray cluster",
    exceptions.NodeDiedError: "was lost with its Ray node",
    exceptions.ObjectLostError: "was lost with its Ray node",
    exceptions.TaskCancelledError: "was stopped by Ray",
}
_WAITING = "The task waits for its resources. Run `ray status` to see what the cluster has, and what is in use."


class Session:
    """An executor's remote functions and board, which last as long as one connection to Ray."""

    def __init__(self, options: dict[str, Any]) -> None:
        self._worker = ray.get_runtime_context().get_worker_id()
        self.call: Any = ray.remote(**{"name": "feedline", **options}, max_retries=3)(call)
        self.work: Any = ray.remote(**{"name": "feedline", **options}, **RESERVED)(work)
        self._board: Any = None

    @property
    def is_live(self) -> bool:
        return ray.is_initialized() and ray.get_runtime_context().get_worker_id() == self._worker

    @property
    def board(self) -> Any:
        if self._board is None:
            here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=True)
            actor: Any = ray.remote(Board)
            self._board = actor.options(num_cpus=0, max_restarts=-1, scheduling_strategy=here).remote()
        return self._board


class Cluster(Pool):
    """Puts the function in Ray's object store once. A worker fetches it with its first task, and keeps it."""

    keeps_affinity = False

    def __init__(self, function: Function, session: Session, buffers: BufferPool) -> None:
        super().__init__()
        arrays: list[NDArray[np.uint8]] = []
        data = serialize(function, setting_aside(arrays, _LARGE_IN_A_FUNCTION)).data
        self._serialized: Any = ray.put((session.board, data, arrays))
        self._session, self.buffers = session, buffers
        self._token = os.urandom(16).hex()
        self._numbers = count()
        self._reports: dict[int, Report] = {}
        self._asked: futures.Future[dict[int, Report]] | None = None
        self.unfinished: dict[int, _ClusterJob] = {}

    def submit(self, task: Any) -> Job:
        self.require_open()
        number = next(self._numbers)
        # In a list, the serialized function stays a reference. Ray would otherwise unpickle it for each task.
        reference = self._session.work.remote(self._token, [self._serialized], number, task)
        job = self.unfinished[number] = _ClusterJob(self, number, reference)
        # Asking for a future also has Ray fetch the result from another node before the caller waits for it.
        reference.future().add_done_callback(lambda _: self.unfinished.pop(number, None))
        return job

    def close(self) -> None:
        """Waits briefly for running tasks before it cancels them, since a forced cancel kills the Ray worker."""
        self._serialized, references = None, [job.reference for job in list(self.unfinished.values())]
        self.unfinished.clear()
        if references and self._session.is_live:
            _, running = ray.wait(references, num_returns=len(references), timeout=_CLOSE_SECONDS, fetch_local=False)
            for reference in running:
                ray.cancel(reference, force=True)

    def require_open(self) -> None:
        if self._serialized is None:
            raise futures.CancelledError
        if not ray.is_initialized():
            raise RuntimeError("Ray was shut down while a loader was using it.\nClose the loader first.")

    def reports(self) -> dict[int, Report]:
        """The running jobs' reports, as fetched by an earlier call, since a batch must never wait for the board."""
        if self._asked is None or self._asked.done():
            if self._asked is not None and self._asked.exception() is None:
                self._reports = self._asked.result()
            self._asked = self._session.board.read.remote(self._token).future()
        return {number: report for number, report in self._reports.items() if number in self.unfinished}


class _ClusterJob(Job):
    def __init__(self, pool: Cluster, number: int, reference: Any) -> None:
        self._pool, self._number, self.reference = pool, number, reference
        self._outcome: Reply | WorkerLost | None = None

    def wait(self, seconds: float) -> bool:
        self._pool.require_open()
        if self._outcome is None and ray.wait([self.reference], timeout=seconds)[0]:
            self._collect()
        return self._outcome is not None

    def result(self) -> Any:
        assert self._outcome is not None
        if isinstance(self._outcome, WorkerLost):
            raise self._outcome
        data, arrays = self._outcome
        return load_result(data, [self._writable(array) for array in arrays])

    def cancel(self) -> None:
        """Lets the task run on. Interrupting it could leave a reused worker with half an import or a held lock."""

    def give_up(self) -> None:
        if (report := self._report()) is None:
            raise TimeoutError(f"No Ray worker has taken the loader's tasks for minutes.\n{_WAITING}")
        if job := self._pool.unfinished.pop(report.job, None):
            job.lose(WorkerLost("stalled", report.heartbeat.record, report.stack, stalled=True))
            ray.cancel(job.reference, force=True)

    def heartbeat(self) -> Heartbeat:
        if (report := self._report()) is None:
            return Heartbeat(-len(self._pool.unfinished), starting=True)
        if report.job != self._number:
            return Heartbeat(hash((report.job, report.heartbeat.beats)), starting=report.heartbeat.starting)
        return report.heartbeat

    def stack(self) -> str:
        return _WAITING if (report := self._report()) is None else report.stack

    def _report(self) -> Report | None:
        """This job's report or, while it waits for a CPU, the report of the oldest running job."""
        reports = self._pool.reports()
        return reports.get(self._number) or min(reports.values(), default=None)

    def _collect(self) -> None:
        try:
            self._outcome = ray.get(self.reference)
        except exceptions.RayError as error:
            self._pool.unfinished.pop(self._number, None)
            if (how := next((how for kind, how in _LOSSES.items() if isinstance(error, kind)), None)) is None:
                error.add_note("Every Ray node needs the same feedline and Python as the training process.")
                raise
            self.lose(WorkerLost(how, NO_RECORD, str(error)))

    def lose(self, loss: WorkerLost) -> None:
        self._outcome = loss
        self._pool.losses.append(loss)

    def _writable(self, array: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """Copies an array out of the object store, which is read-only and must not fill up with kept batches."""
        copy = self._pool.buffers.empty(array.shape, array.dtype)
        copy[:] = array
        return copy
