"""What runs on the cluster's nodes."""

from __future__ import annotations

import os
import pickle
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import numpy as np
import ray
from numpy.typing import NDArray

from feedline._workers.pool import Heartbeat
from feedline._workers.serialization import Failure, LoadedFunction, setting_aside
from feedline._workers.threads import stack_of
from feedline._workers.workspace import Workspace

_T = TypeVar("_T")
Reply = tuple[bytes, list[NDArray[np.uint8]]]
"""A pickled result, and beside it the large arrays, which Ray stores as they are."""

_LARGE_IN_A_RESULT = 64 << 10
_KEPT_FUNCTIONS = 4
_HEARTBEAT_SECONDS = 0.25

_functions: dict[str, tuple[LoadedFunction, Any]] = {}
"""Each pool's function and board, by the pool's token."""


class Report(NamedTuple):
    job: int
    heartbeat: Heartbeat
    stack: str


class Board:
    """An actor with each worker's last report. Ray alone cannot tell a slow task from a stalled or a waiting one."""

    def __init__(self) -> None:
        self._latest: dict[str, tuple[str, Report]] = {}

    def post(self, worker: str, pool: str, report: Report) -> None:
        self._latest[worker] = pool, report

    def read(self, pool: str) -> dict[int, Report]:
        return {report.job: report for token, report in self._latest.values() if token == pool}


def work(token: str, serialized: list[Any], number: int, task: Any) -> Reply:
    """Runs one task in a Ray worker, after loading the pool's function if the worker lacks it."""
    workspace = Workspace()
    if token not in _functions:
        if len(_functions) >= _KEPT_FUNCTIONS:
            del _functions[next(iter(_functions))]
        os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # Ray limits only OpenMP to the task's CPUs.
        board, data, shared = ray.get(serialized[0])
        with _reporting(board, token, number, workspace, starting=True):
            try:
                _functions[token] = LoadedFunction(data, shared), board
            except Exception as error:
                return pickle.dumps(Failure.to_load(error)), []
    loaded, board = _functions[token]
    arrays: list[NDArray[np.uint8]] = []
    with _reporting(board, token, number, workspace, starting=False):
        try:
            result = loaded.function(task, workspace)
            return loaded.dumps(result, setting_aside(arrays, _LARGE_IN_A_RESULT)), arrays
        except Exception as error:
            return loaded.dumps(Failure.of(error)), []


@contextmanager
def _reporting(board: Any, token: str, number: int, workspace: Workspace, starting: bool) -> Iterator[None]:
    worker, thread, ended = ray.get_runtime_context().get_worker_id(), threading.get_ident(), threading.Event()

    def post(stack: str) -> None:
        heartbeat = Heartbeat(workspace.beats[0], workspace.beats[1], starting)
        board.post.remote(worker, token, Report(number, heartbeat, stack))

    def keep_posting() -> None:
        while not ended.wait(_HEARTBEAT_SECONDS):
            post(stack_of(thread))

    post("")  # At once, since a function that never releases the GIL would block the reporting thread.
    reporter = threading.Thread(target=keep_posting, name="feedline-heartbeat", daemon=True)
    reporter.start()
    try:
        yield
    finally:
        ended.set()
        reporter.join(4 * _HEARTBEAT_SECONDS)


def call(fn: Callable[..., _T], args: tuple[Any, ...], kwargs: dict[str, Any]) -> _T:
    return fn(*args, **kwargs)
