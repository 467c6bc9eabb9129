"""A user's `concurrent.futures.Executor` as a pool."""

from __future__ import annotations

import os
import pickle
import threading
from concurrent.futures import BrokenExecutor, Executor
from functools import cached_property
from typing import Any

from feedline._workers.pool import Function, FutureJob, Job, Pool
from feedline._workers.serialization import Failure, LoadedFunction, load_result, serialize
from feedline._workers.workspace import Workspace

_KEPT_LOADED = 8

_in_this_process: dict[tuple[str, int], Function] = {}
_loaded: dict[str, LoadedFunction] = {}
_one_at_a_time = threading.Lock()


class Borrowed(Pool):
    """A pool on the user's executor, which it never shuts down. The function is sent only to workers that lack it."""

    keeps_affinity = False

    def __init__(self, function: Function, executor: Executor) -> None:
        super().__init__()
        self.executor = executor
        self.token = os.urandom(16).hex()
        self._function = _in_this_process[self.token, os.getpid()] = function

    @cached_property
    def serialized(self) -> bytes:
        return serialize(self._function).data

    def submit(self, task: Any) -> Job:
        return _BorrowedJob(self, task)

    def close(self) -> None:
        _in_this_process.pop((self.token, os.getpid()), None)


class _BorrowedJob(FutureJob):
    _pool: Borrowed

    def __init__(self, pool: Borrowed, task: Any) -> None:
        super().__init__(pool, pool.executor.submit(_run, pool.token, None, task))
        self._task = task

    def wait(self, seconds: float) -> bool:
        if not super().wait(seconds):
            return False
        if self._loss is None and self.future.exception() is None and self.future.result() is None:
            self.future = self._pool.executor.submit(_run, self._pool.token, self._pool.serialized, self._task)
            return False
        return True

    def result(self) -> Any:
        try:
            outcome = super().result()
        except BrokenExecutor as error:
            error.add_note('This executor cannot replace a dead worker. executor="process" can.')
            raise
        return load_result(outcome) if isinstance(outcome, bytes) else outcome[0]


def _run(token: str, serialized: bytes | None, task: Any) -> Any:
    """The result: in a list in the pool's own process, else pickled. None asks the pool to send the function."""
    if function := _in_this_process.get((token, os.getpid())):
        return [function(task, Workspace(owns_process=False))]
    with _one_at_a_time:  # The task may seed the global generators, and the worker may have several threads.
        if token not in _loaded:
            if serialized is None:
                return None
            if len(_loaded) >= _KEPT_LOADED:
                del _loaded[next(iter(_loaded))]
            try:
                _loaded[token] = LoadedFunction(serialized)
            except Exception as error:
                return pickle.dumps(Failure.to_load(error))
        loaded = _loaded[token]
        try:
            return loaded.dumps(loaded.function(task, Workspace()))
        except Exception as error:
            return loaded.dumps(Failure.of(error))
