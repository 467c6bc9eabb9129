"""The loader's arguments about workers, and the feed that they make."""

from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from feedline._arguments import whole_number
from feedline._engine.batching import BatchMaker
from feedline._engine.feed import Feed
from feedline._engine.prefetch import Inline, InlineWhileQuick, Plan, Prefetch
from feedline._indexed.remote_prefetch import Announced
from feedline._loader import open_windows
from feedline._loader.stats import Tally
from feedline._log import caution
from feedline._plan.schedule import Schedule
from feedline._streams.crew import Crew, Stages
from feedline._workers.buffers import BufferPool
from feedline._workers.choice import ExecutorChoice, checked_executor, open_pool, worker_count
from feedline._workers.machine import memory_per_rank
from feedline._workers.pool import NotPicklable, Pool
from feedline._workers.supervisor import Supervisor, Work

_SHARE_OF_MEMORY = 8


@dataclass(frozen=True)
class Staffing:
    workers: int | None
    executor: ExecutorChoice | None
    prefetch: int | None
    max_bytes: int | None
    timeout: float | None

    def __post_init__(self) -> None:
        for name, least in (("workers", 0), ("prefetch", 1), ("max_bytes", 1)):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, whole_number(name, value, least))
        checked_executor(self.executor)
        if self.timeout is not None and not (isinstance(self.timeout, int | float) and self.timeout > 0):
            raise ValueError(f"timeout must be a number of seconds above 0, or None, not {self.timeout!r}.")

    def feed(self, schedule: Schedule, maker: BatchMaker, buffers: BufferPool, tally: Tally) -> Feed:
        plan: Plan = schedule
        if self._works_here:
            open_windows.require_room(open_windows.of_dataset(maker.reader, maker.order), schedule)
            plan = Announced(schedule, maker.reader) if maker.reader.remote_bytes else plan
        ahead = partial(self._with_workers, plan, maker, buffers, tally)
        if maker.only_copies and (self.workers, self.executor, self.prefetch) == (None, None, None):
            return InlineWhileQuick(schedule, maker, ahead)
        return ahead()

    def crew(self, schedule: Schedule, stages: Stages, tally: Tally) -> Crew:
        """Processes by default, since parsing a stream's records holds the GIL."""
        if self._works_here:
            open_windows.require_room(open_windows.of_stream(stages), schedule)
        staff = self._hire(stages, "process", BufferPool(), tally)
        return Crew(stages) if staff is None else Crew(stages, *staff, is_here=self._works_here)

    @property
    def _works_here(self) -> bool:
        """Whether the workers share this machine's block cache. Any other executor may be a cluster."""
        return isinstance(self.executor, str | ThreadPoolExecutor | ProcessPoolExecutor | None)

    def _with_workers(self, plan: Plan, maker: BatchMaker, buffers: BufferPool, tally: Tally) -> Feed:
        if (staff := self._hire(maker, "process" if maker.runs_user_code else "thread", buffers, tally)) is None:
            return Inline(plan, maker)
        pool, supervisor, workers = staff
        max_bytes = self.max_bytes or memory_per_rank() // _SHARE_OF_MEMORY
        return Prefetch(plan, pool, supervisor.finish, self.prefetch or 2 * workers + 1, max_bytes)

    def _hire(
        self, work: Work, default: ExecutorChoice, buffers: BufferPool, tally: Tally
    ) -> tuple[Pool, Supervisor, int] | None:
        """None where the work is to run in the caller."""
        workers, executor = worker_count(self.workers, self.executor), self.executor or default
        if workers == 0:
            return None
        try:
            pool = open_pool(work, executor, workers, buffers)
        except NotPicklable as error:
            if self.executor is not None:
                raise
            # Threads would be faster, but they would share an open file's position and the global generators.
            caution(f"{error}\nUntil then it runs in the caller, as with workers=0.", RuntimeWarning)
            return None
        tally.workers, tally.executor = workers, executor if isinstance(executor, str) else "executor"

        def count_restart() -> None:
            tally.restarts += 1

        return pool, Supervisor(work, pool, self.timeout, count_restart), workers
