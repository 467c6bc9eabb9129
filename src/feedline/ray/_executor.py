"""`Executor`: what users pass to a loader, `cache` or `write_index`."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent import futures
from functools import partial
from typing import Any, ParamSpec, TypeVar

import ray
from ray import exceptions

from feedline._loader.shard import find_shard
from feedline._workers.buffers import BufferPool
from feedline._workers.choice import PoolExecutor
from feedline._workers.pool import Function, Pool
from feedline._workers.serialization import Failure
from feedline.ray._cluster import RESERVED, Cluster, Session
from feedline.ray._worker import call

_P = ParamSpec("_P")
_T = TypeVar("_T")

_connecting = threading.Lock()


class Executor(PoolExecutor):
    """Pass it as `executor=` to a loader, `cache` or `write_index`. The batches are the same as on other workers.

    It uses this process's connection to Ray, and calls `ray.init()` at first use if there is none. It holds no CPU
    between tasks, so loaders and ranks can share a cluster. A pickled copy has the same options, and connects anew.

    Args:
        options: Ray's options for each task, such as `num_cpus`, `resources` or `runtime_env`.
    """

    def __init__(self, **options: Any) -> None:
        if taken := sorted(options.keys() & RESERVED.keys()):
            raise ValueError(f"feedline runs lost tasks again by itself, so it sets {taken[0]}.\nLeave it out.")
        ray.remote(**options, **RESERVED)(call)  # So that Ray names a wrong option here.
        self._options = options
        self._unfinished: set[futures.Future[Any]] = set()
        self._is_shut_down = False
        self._session: Session | None = None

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
        return Cluster(function, self._connected(), buffers)

    def _connected(self) -> Session:
        if self._is_shut_down:
            raise RuntimeError("This executor was shut down.\nMake a new one, or shut it down after the last batch.")
        with _connecting:
            if not ray.is_initialized():
                ray.init()
            if self._session is None or not self._session.is_live:
                self._session = Session(self._options)
            return self._session


def _hand_over(future: futures.Future[_T], done: futures.Future[_T]) -> None:
    if not future.set_running_or_notify_cancel():
        return
    if (error := done.exception()) is None:
        future.set_result(done.result())
        return
    if isinstance(error, exceptions.RayTaskError) and isinstance(error.cause, BaseException):
        error = Failure(error.cause, str(error)).exception()
    future.set_exception(error)
