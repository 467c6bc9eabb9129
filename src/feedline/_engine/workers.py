"""The supervised workers of one loader or stored pass, and the one budget for what they make ahead."""

import weakref
from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from feedline._arguments import whole_number
from feedline._log import warn
from feedline._workers.buffers import BufferPool
from feedline._workers.choice import ExecutorChoice, checked_executor, open_pool, worker_count
from feedline._workers.machine import memory_per_rank
from feedline._workers.pool import Job, NotPicklable, Pool
from feedline._workers.supervisor import Supervisor
from feedline._workers.task import Task, Work
from feedline._workers.threads import Threads
from feedline._workers.workspace import Workspace

_SHARE_OF_MEMORY = 8


@dataclass(frozen=True)
class WorkerConfig:
    """The loader's arguments of these names."""

    workers: int | None = None
    executor: ExecutorChoice | None = None
    prefetch: int | None = None
    max_bytes: int | None = None
    timeout: float | None = None

    def __post_init__(self) -> None:
        for name, least in (("workers", 0), ("prefetch", 1), ("max_bytes", 1)):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, whole_number(name, value, least))
        checked_executor(self.executor)
        if self.timeout is not None and not (isinstance(self.timeout, int | float) and self.timeout > 0):
            raise ValueError(f"timeout must be a number of seconds above 0, or None, not {self.timeout!r}.")

    @property
    def is_local(self) -> bool:
        """Whether the workers share this machine's block cache. Any other executor may be a cluster."""
        return isinstance(self.executor, str | ThreadPoolExecutor | ProcessPoolExecutor | None)

    @property
    def is_threads(self) -> bool:
        """Whether the user has chosen threads, which share the global random generators."""
        return self.executor == "thread" or isinstance(self.executor, ThreadPoolExecutor)


@dataclass
class WorkerStats:
    workers: int = 0
    executor: str = "caller"
    restarts: int = 0


@dataclass
class _Results:
    """The results of one kind of task."""

    nbytes: int
    """An estimate for each unit."""
    is_guess: bool = True
    untaken: int = 0
    """The units of the tasks that were started, and whose results nobody has taken."""


class Pending:
    """A submitted task. Call it for the result, or drop it to cancel the task and free its share of the budget."""

    def __init__(self, workers: "Workers", task: Task, kind: Hashable, units: int, in_process: bool) -> None:
        self.workers, self.task, self.kind, self.units, self.in_process = workers, task, kind, units, in_process
        self.job: Job | None = None

    def __call__(self) -> Any:
        return self.workers.finish(self)

    def __del__(self) -> None:
        if self.job is not None:
            self.workers.count_untaken(self.kind, -self.units)
            self.job.cancel()


class Workers:
    """Runs tasks on threads, processes or an executor; or with no workers in the caller, when the result is asked for.

    Tasks start in the order of submission, as long as the results that nobody has taken yet fit in `max_bytes`.
    """

    def __init__(
        self,
        work: Work,
        config: WorkerConfig,
        default: ExecutorChoice,
        stats: WorkerStats | None = None,
        buffers: BufferPool | None = None,
    ) -> None:
        self._work, self._timeout, self._stats = work, config.timeout, stats or WorkerStats()
        self.count, executor = worker_count(config.workers, config.executor), config.executor or default
        self._pool: Pool | None = None
        try:
            self._pool = open_pool(work, executor, self.count, buffers or BufferPool()) if self.count else None
        except NotPicklable as error:
            if config.executor is not None:
                raise
            # Threads would be faster, but they would share an open file's position and the global generators.
            warn(f"{error}\nUntil then it runs in the caller, as with workers=0.", RuntimeWarning)
            self.count = 0
        if self._pool is not None:
            self._supervisor = self._supervise(self._pool)
            self._stats.workers, self._stats.executor = (
                self.count,
                executor if isinstance(executor, str) else "executor",
            )
        self.depth = self.count and (config.prefetch or 2 * self.count + 1)
        """How many micro-batches to make ahead."""
        self._max_bytes = config.max_bytes
        self.set_aside = 0
        """The part of `max_bytes` that the caller needs for what it has taken already."""
        self._kinds: dict[Hashable, _Results] = {None: _Results(0)}
        self._untaken_bytes = 0
        self._waiting: deque[weakref.ref[Pending]] = deque()
        self._latest: deque[weakref.ref[Pending]] = deque(maxlen=2 * self.count)

    @cached_property
    def max_bytes(self) -> int:
        """Looked up only if work is made ahead, since that may wait for the other ranks."""
        return self._max_bytes or memory_per_rank() // _SHARE_OF_MEMORY

    def submit(self, task: Task, kind: Hashable = None, in_process: bool = False, units: int = 1) -> Pending:
        """Results of one `kind` have about the same `nbytes` a unit. With no kind, none are counted.

        An `in_process` task runs on a supervised thread while the caller waits, so it needs no pickling and may seed
        the global generators. So does a task with an affinity that the pool cannot keep.
        """
        is_stray = task.affinity is not None and self._pool is not None and not self._pool.keeps_affinity
        pending = Pending(self, task, kind, units, in_process or is_stray)
        if self._pool is not None and not pending.in_process:
            self._waiting.append(weakref.ref(pending))
            self._start_waiting()
        return pending

    def finish(self, pending: Pending) -> Any:
        if self._pool is None:
            return self._work(pending.task, Workspace())
        if pending.in_process:
            return self._thread.finish(pending.task, self._thread.pool.submit(pending.task))
        result = self._supervisor.finish(pending.task, pending.job or self._start(pending))
        self.count_untaken(pending.kind, -pending.units)
        if pending.kind is not None:
            self._estimate(self._results(pending.kind), result.nbytes // pending.units)
        pending.kind = None  # Outside the budget from now on.
        self._start_waiting()
        return result

    def map(self, tasks: Iterable[Task]) -> Iterator[Any]:
        """The tasks' results in order, with a few tasks ahead."""
        ahead: deque[Pending] = deque()
        for task in tasks:
            ahead.append(self.submit(task))
            if len(ahead) > self.depth:
                yield ahead.popleft()()
        while ahead:
            yield ahead.popleft()()

    def see_our_code(self) -> bool:
        """Workers import modules afresh, so they miss a value that the script has set in one, or has changed since."""
        return not self.count or self._their_code == self._work.user_code()

    def has_room(self, kind: Hashable, units: int = 1) -> bool:
        """Whether another task of this kind would start at once."""
        if not self._untaken_bytes or kind is None:
            return True
        return self._untaken_bytes + units * self._results(kind).nbytes <= self.max_bytes - self.set_aside

    def count_untaken(self, kind: Hashable, change: int) -> None:
        results = self._results(kind)
        results.untaken += change
        self._untaken_bytes += change * results.nbytes

    def has_idle(self) -> bool:
        """Whether fewer than two tasks a worker are unfinished."""
        if self._waiting or len(self._latest) < 2 * self.count:
            return not self._waiting
        return bool(self._latest) and ((oldest := self._latest[0]()) is None or not oldest.job or oldest.job.wait(0))

    def poll(self) -> None:
        """Takes in finished results, which a worker process may be waiting to get rid of."""
        if self._pool is not None:
            self._pool.poll()

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()
        if "_thread" in vars(self):
            self._thread.pool.close()

    @cached_property
    def _their_code(self) -> str:
        return str(self.submit(Task(None))())

    @cached_property
    def _thread(self) -> Supervisor:
        return self._supervise(Threads(self._work, 1, BufferPool(), owns_process=True))

    def _supervise(self, pool: Pool) -> Supervisor:
        stats = self._stats

        def count_restart() -> None:
            stats.restarts += 1

        return Supervisor(self._work, pool, self._timeout, count_restart)

    def _results(self, kind: Hashable) -> _Results:
        if kind not in self._kinds:  # So two run until a result has shown its size.
            self._kinds[kind] = _Results((self.max_bytes - self.set_aside) // 2)
        return self._kinds[kind]

    def _estimate(self, results: _Results, nbytes: int) -> None:
        """The estimate falls slowly, so that one small result does not open the gate."""
        nbytes = nbytes if results.is_guess else max(nbytes, results.nbytes * 15 // 16)
        self._untaken_bytes += results.untaken * (nbytes - results.nbytes)
        results.nbytes, results.is_guess = nbytes, False

    def _start_waiting(self) -> None:
        while self._waiting:
            if (pending := self._waiting[0]()) is not None and pending.job is None:
                if not self.has_room(pending.kind, pending.units):
                    return
                self._start(pending)
            self._waiting.popleft()

    def _start(self, pending: Pending) -> Job:
        pending.job = self._supervisor.pool.submit(pending.task)
        self.count_untaken(pending.kind, pending.units)
        self._latest.append(weakref.ref(pending))
        return pending.job
