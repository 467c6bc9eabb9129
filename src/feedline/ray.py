"""Runs a loader's tasks, and cache and index builds, on a Ray cluster."""

from __future__ import annotations

from feedline._extras import require

require("ray", "ray")

import os
import pickle
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from concurrent import futures
from contextlib import contextmanager
from functools import partial
from itertools import count
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np
import ray
from numpy.typing import NDArray
from ray import exceptions
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from feedline._loader.shard import find_shard
from feedline._workers.buffers import BufferPool
from feedline._workers.choice import PoolExecutor
from feedline._workers.pool import Function, Job, Pool, Pulse, WorkerLost
from feedline._workers.shipping import Failure, OutOfBand, Unpacked, pack
from feedline._workers.workspace import NO_RECORD, Workspace

__all__ = ["Executor"]

_P = ParamSpec("_P")
_T = TypeVar("_T")
_Reply = tuple[bytes, list[NDArray[np.uint8]]]
"""A pickled result, and beside it the large arrays, which Ray stores as they are."""

_LARGE_IN_A_RESULT = 64 << 10
_LARGE_IN_A_FUNCTION = 16 << 20  # Shared arrays are read-only, and a smaller one may be a function's scratch space.
_KEPT_FUNCTIONS = 4
_PULSE_SECONDS = 0.25
_CLOSE_SECONDS = 1.0
_OURS: dict[str, Any] = {"max_retries": 0, "num_returns": 1, "retry_exceptions": False}
"""Options that are not the user's: the supervisor must see each loss."""
_LOSSES = {
    exceptions.OutOfMemoryError: "was killed by Ray for want of memory",
    exceptions.WorkerCrashedError: "died on the Ray cluster",
    exceptions.NodeDiedError: "was lost with its Ray node",
    exceptions.ObjectLostError: "was lost with its Ray node",
    exceptions.TaskCancelledError: "was stopped by Ray",
}
_WAITING = "The task waits for its resources. Run `ray status` to see what the cluster has, and what is in use."

_connecting = threading.Lock()


class Executor(PoolExecutor):
    """Pass it as `executor=` to a loader, `cache` or `write_index`. The batches are the same as on other workers.

    It uses this process's connection to Ray, and calls `ray.init()` at first use if there is none. It holds no CPU
    between tasks, so loaders and ranks can share a cluster. A pickled copy has the same options, and connects anew.

    Args:
        options: Ray's options for each task, such as `num_cpus`, `resources` or `runtime_env`.
    """

    def __init__(self, **options: Any) -> None:
        if taken := sorted(options.keys() & _OURS.keys()):
            raise ValueError(f"feedline runs lost tasks again by itself, so it sets {taken[0]}.\nLeave it out.")
        ray.remote(**options, **_OURS)(_call)  # So that Ray names a wrong option here.
        self._options = options
        self._unfinished: set[futures.Future[Any]] = set()
        self._is_shut_down = False
        self._session: _Session | None = None

    def submit(self, fn: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> futures.Future[_T]:
        """Calls any function on the cluster. Ray retries it if its worker dies, and cancelling interrupts it."""
        reference = self._connected().call.remote(fn, args, kwargs)
        future: futures.Future[_T] = futures.Future()
        self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        future.add_done_callback(lambda done: done.cancelled() and ray.cancel(reference))
        reference.future().add_done_callback(partial(_hand_over, future))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Takes no more work. The connection and the cluster stay up."""
        self._is_shut_down, self._session = True, None
        for future in list(self._unfinished) if cancel_futures else ():
            future.cancel()
        if wait:
            futures.wait(list(self._unfinished))

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), **self._options), ()

    @property
    def _max_workers(self) -> int:
        """This rank's share of the tasks that the cluster can run at once."""
        self._connected()
        options, total = self._options, ray.cluster_resources()
        needs = {"CPU": options.get("num_cpus", 1), "GPU": options.get("num_gpus"), **(options.get("resources") or {})}
        fitting = min((total.get(name, 0) / need for name, need in needs.items() if need), default=total.get("CPU", 0))
        return max(1, int(fitting) // find_shard().count)

    def _open_pool(self, function: Function, buffers: BufferPool) -> Pool:
        return _Cluster(function, self._connected(), buffers)

    def _connected(self) -> _Session:
        if self._is_shut_down:
            raise RuntimeError("This executor was shut down.\nMake a new one, or shut it down after the last batch.")
        with _connecting:
            if not ray.is_initialized():
                ray.init()
            if self._session is None or not self._session.is_live:
                self._session = _Session(self._options)
            return self._session


class _Session:
    """What an executor has made on one connection."""

    def __init__(self, options: dict[str, Any]) -> None:
        self._worker = ray.get_runtime_context().get_worker_id()
        self.call: Any = ray.remote(**{"name": "feedline", **options}, max_retries=3)(_call)
        self.work: Any = ray.remote(**{"name": "feedline", **options}, **_OURS)(_work)
        self._board: Any = None

    @property
    def is_live(self) -> bool:
        return ray.is_initialized() and ray.get_runtime_context().get_worker_id() == self._worker

    @property
    def board(self) -> Any:
        if self._board is None:
            here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=True)
            actor: Any = ray.remote(_Board)
            self._board = actor.options(num_cpus=0, max_restarts=-1, scheduling_strategy=here).remote()
        return self._board


class _Report(NamedTuple):
    job: int
    pulse: Pulse
    stack: str


class _Board:
    """An actor with each worker's last report. Ray alone cannot tell a slow task from a stalled or a waiting one."""

    def __init__(self) -> None:
        self._latest: dict[str, tuple[str, _Report]] = {}

    def post(self, worker: str, pool: str, report: _Report) -> None:
        self._latest[worker] = pool, report

    def read(self, pool: str) -> dict[int, _Report]:
        return {report.job: report for token, report in self._latest.values() if token == pool}


class _Cluster(Pool):
    """Puts the function in Ray's object store once. A worker fetches it with its first task, and keeps it."""

    keeps_affinity = False

    def __init__(self, function: Function, session: _Session, buffers: BufferPool) -> None:
        super().__init__()
        arrays: list[NDArray[np.uint8]] = []
        data = pack(function, _setting_aside(arrays, _LARGE_IN_A_FUNCTION)).data
        self._parcel: Any = ray.put((session.board, data, arrays))
        self._session, self.buffers = session, buffers
        self._token = os.urandom(16).hex()
        self._numbers = count()
        self._reports: dict[int, _Report] = {}
        self._asked: futures.Future[dict[int, _Report]] | None = None
        self.unfinished: dict[int, _ClusterJob] = {}

    def submit(self, task: Any) -> Job:
        self.require_open()
        number = next(self._numbers)
        # In a list, the parcel stays a reference. Ray would otherwise unpickle it for each task.
        reference = self._session.work.remote(self._token, [self._parcel], number, task)
        job = self.unfinished[number] = _ClusterJob(self, number, reference)
        # Asking for a future also has Ray fetch the result from another node before the caller waits for it.
        reference.future().add_done_callback(lambda _: self.unfinished.pop(number, None))
        return job

    def close(self) -> None:
        """Lets short tasks end, since stopping one costs Ray a worker."""
        self._parcel, references = None, [job.reference for job in list(self.unfinished.values())]
        self.unfinished.clear()
        if references and self._session.is_live:
            _, running = ray.wait(references, num_returns=len(references), timeout=_CLOSE_SECONDS, fetch_local=False)
            for reference in running:
                ray.cancel(reference, force=True)

    def require_open(self) -> None:
        if self._parcel is None:
            raise futures.CancelledError
        if not ray.is_initialized():
            raise RuntimeError("Ray was shut down while a loader was using it.\nClose the loader first.")

    def reports(self) -> dict[int, _Report]:
        """Of the running jobs, as of the call before: a batch must never wait for the board."""
        if self._asked is None or self._asked.done():
            if self._asked is not None and self._asked.exception() is None:
                self._reports = self._asked.result()
            self._asked = self._session.board.read.remote(self._token).future()
        return {number: report for number, report in self._reports.items() if number in self.unfinished}


class _ClusterJob(Job):
    def __init__(self, pool: _Cluster, number: int, reference: Any) -> None:
        self._pool, self._number, self.reference = pool, number, reference
        self._outcome: _Reply | WorkerLost | None = None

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
        outcome = pickle.loads(data, buffers=[self._writable(array) for array in arrays])
        if isinstance(outcome, Failure):
            raise outcome.exception()
        return outcome[0]

    def cancel(self) -> None:
        """It runs in vain. Ray would interrupt it, and leave a lasting worker with half an import or a held lock."""

    def give_up(self) -> None:
        if (report := self._report()) is None:
            raise TimeoutError(f"No Ray worker has taken the loader's tasks for minutes.\n{_WAITING}")
        if job := self._pool.unfinished.pop(report.job, None):
            job._lose(WorkerLost("stalled", report.pulse.record, report.stack, stalled=True))
            ray.cancel(job.reference, force=True)

    def pulse(self) -> Pulse:
        if (report := self._report()) is None:
            return Pulse(-len(self._pool.unfinished), starting=True)
        if report.job != self._number:
            return Pulse(hash((report.job, report.pulse.beats)), starting=report.pulse.starting)
        return report.pulse

    def stack(self) -> str:
        return _WAITING if (report := self._report()) is None else report.stack

    def _report(self) -> _Report | None:
        """Its own or, while it waits for a CPU, that of the oldest job that holds one."""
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
            self._lose(WorkerLost(how, NO_RECORD, str(error)))

    def _lose(self, loss: WorkerLost) -> None:
        self._outcome = loss
        self._pool.losses.append(loss)

    def _writable(self, array: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """The object store's memory is read-only, and a batch that the caller keeps must not fill it."""
        copy = self._pool.buffers.empty(array.shape, array.dtype)
        copy[:] = array
        return copy


_functions: dict[str, Unpacked] = {}
_boards: dict[str, Any] = {}


def _work(token: str, parcel: list[Any], number: int, task: Any) -> _Reply:
    """Runs in a Ray worker."""
    workspace = Workspace()
    if token not in _functions:
        if len(_functions) >= _KEPT_FUNCTIONS:
            oldest = next(iter(_functions))
            del _functions[oldest], _boards[oldest]
        os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # Ray limits only OpenMP to the task's CPUs.
        board, data, shared = ray.get(parcel[0])
        with _reporting(board, token, number, workspace, starting=True):
            try:
                _functions[token], _boards[token] = Unpacked(data, shared), board
            except Exception as error:
                return pickle.dumps(Failure.to_load(error)), []
    unpacked = _functions[token]
    arrays: list[NDArray[np.uint8]] = []
    with _reporting(_boards[token], token, number, workspace, starting=False):
        try:
            result = unpacked.function(task, workspace)
            return unpacked.dumps([result], _setting_aside(arrays, _LARGE_IN_A_RESULT)), arrays
        except Exception as error:
            return unpacked.dumps(unpacked.portable(error)), []


@contextmanager
def _reporting(board: Any, token: str, number: int, workspace: Workspace, starting: bool) -> Iterator[None]:
    worker, thread, ended = ray.get_runtime_context().get_worker_id(), threading.get_ident(), threading.Event()

    def post(stack: str) -> None:
        board.post.remote(
            worker, token, _Report(number, Pulse(workspace.marks[0], workspace.marks[1], starting), stack)
        )

    def keep_posting() -> None:
        while not ended.wait(_PULSE_SECONDS):
            post("".join(traceback.format_stack(sys._current_frames().get(thread))))

    post("")  # Now, since a function that never lets go of the GIL would keep the thread from it.
    reporter = threading.Thread(target=keep_posting, name="feedline-pulse", daemon=True)
    reporter.start()
    try:
        yield
    finally:
        ended.set()
        reporter.join(_CLOSE_SECONDS)


def _setting_aside(arrays: list[NDArray[np.uint8]], least: int) -> OutOfBand:
    def is_left_in(buffer: pickle.PickleBuffer) -> bool:
        if (memory := buffer.raw()).nbytes >= least:
            arrays.append(np.frombuffer(memory, np.uint8))
        return memory.nbytes < least

    return is_left_in


def _call(fn: Callable[..., _T], args: tuple[Any, ...], kwargs: dict[str, Any]) -> _T:
    return fn(*args, **kwargs)


def _hand_over(future: futures.Future[_T], done: futures.Future[_T]) -> None:
    if not future.set_running_or_notify_cancel():
        return
    if (error := done.exception()) is None:
        future.set_result(done.result())
        return
    if isinstance(error, exceptions.RayTaskError) and isinstance(error.cause, BaseException):
        error = Failure(error.cause, str(error)).exception()
    future.set_exception(error)
