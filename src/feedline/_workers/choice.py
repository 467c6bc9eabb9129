"""Which pool the `executor` argument stands for."""

from abc import ABC, abstractmethod
from concurrent.futures import Executor
from typing import Literal

from feedline._workers.buffers import BufferPool
from feedline._workers.machine import cores_per_rank
from feedline._workers.pool import Function, Pool
from feedline._workers.threads import Threads

ExecutorChoice = Literal["thread", "process"] | Executor


class PoolExecutor(Executor, ABC):
    """An executor with its own kind of pool, for what futures cannot express, such as replacing a worker."""

    @abstractmethod
    def _open_pool(self, function: Function, buffers: BufferPool) -> Pool: ...


def checked_executor(executor: ExecutorChoice | None) -> ExecutorChoice | None:
    if not (executor is None or executor in ("thread", "process") or isinstance(executor, Executor)):
        raise ValueError(f'executor must be "thread", "process" or a concurrent.futures.Executor, not {executor!r}.')
    return executor


def worker_count(workers: int | None, executor: ExecutorChoice | None) -> int:
    return (getattr(executor, "_max_workers", None) or cores_per_rank()) if workers is None else workers


def open_pool(function: Function, executor: ExecutorChoice, workers: int, buffers: BufferPool) -> Pool:
    """Starts the pool for `executor`. Each kind is imported late, because most programs need only one."""
    if executor == "thread":
        return Threads(function, workers, buffers)
    if executor == "process":
        from feedline._workers.processes.pool import Processes

        return Processes(function, workers)
    if isinstance(executor, PoolExecutor):
        return executor._open_pool(function, buffers)  # noqa: SLF001
    from feedline._workers.executor import Borrowed

    return Borrowed(function, executor)
