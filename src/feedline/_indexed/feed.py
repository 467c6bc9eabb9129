"""A dataset's micro-batches: one task each."""

import resource
from collections import deque
from collections.abc import Iterator
from functools import cached_property, partial
from time import perf_counter, thread_time

from feedline._engine.feed import Feed, ReadAhead, Wait
from feedline._engine.open_windows import require_quota
from feedline._engine.program import Runtime
from feedline._engine.workers import Workers
from feedline._indexed.remote_prefetch import prefetched
from feedline._indexed.work import BatchWork
from feedline._ops.context import Result
from feedline._plan.schedule import Position, Schedule
from feedline._workers.workspace import Workspace

_QUICK_SECONDS, _SLOW_SECONDS = 0.0005, 0.005
_SLOW_IN_A_ROW = 16  # The first few are always slow, since they open the files.


class DatasetFeed(Feed):
    """By default, batches that are only copied out of mapped files are made in the caller: a hand-over would cost more.

    When they turn out slow, because they are large or the disk is cold, they go to the workers too.
    """

    def __init__(self, work: BatchWork, schedule: Schedule, runtime: Runtime) -> None:
        self.work, self._schedule, self._runtime = work, schedule, runtime
        config = runtime.config
        if config.is_local:
            require_quota(work.reader.records.windows(work.order), schedule)
        self._is_quick = work.only_copies and (config.workers, config.executor, config.prefetch) == (None, None, None)
        self._copies: Iterator[Result] = iter(())
        self._due: deque[Position] = deque()
        self._seconds_lost = 0.0

    @cached_property
    def workers(self) -> Workers:
        runtime, needs_process = self._runtime, self.work.reader.needs_process or self.work.batching.needs_process
        return Workers(
            self.work, runtime.config, "process" if needs_process else "thread", runtime.stats, runtime.buffers
        )

    def take(self, position: Position) -> Result:
        if not self._is_quick:
            return self._ahead.take(position, self._start_from)
        before = _usage() if self._seconds_lost > _SLOW_SECONDS else None  # One slow batch is usual: it plans many.
        start = perf_counter()
        try:
            if not self._due or self._due.popleft() != position:
                batches = self._schedule.many_batches(position)
                self._due, self._copies = deque(each.position for each in batches[1:]), self.work.copy_many(batches)
            result = next(self._copies)
        except BaseException:
            self._due.clear()
            raise
        if (seconds := perf_counter() - start) > _QUICK_SECONDS or self._seconds_lost:
            if before and (after := _usage())[0] == before[0]:
                seconds = after[1] - before[1]  # It never slept. Workers would not help with a wait for a free core.
            self._seconds_lost = max(0.0, self._seconds_lost + min(seconds, _SLOW_SECONDS) - _QUICK_SECONDS)
            self._is_quick = self._seconds_lost <= _SLOW_IN_A_ROW * _SLOW_SECONDS
        return result

    def other_shards(self, position: Position) -> Iterator[Result]:
        schedule = self._schedule
        step = enumerate(schedule.step_batches(position) if schedule.shards > 1 else ())
        tasks = (self.work.task(each) for part, each in step if part // schedule.accumulate != schedule.shard)
        return (self.work(task, Workspace()) for task in tasks) if self._is_quick else self.workers.map(tasks)

    def close(self) -> None:
        if "_ahead" in vars(self):
            self._ahead.discard()
        if "workers" in vars(self):
            self.workers.close()

    @cached_property
    def _ahead(self) -> ReadAhead:
        return ReadAhead(self._schedule, self.workers.depth, partial(self.workers.has_room, "batch"))

    def _start_from(self, position: Position) -> Iterator[Wait]:
        batches = self._schedule.batches(position)
        if self._runtime.config.is_local and self.work.reader.remote_bytes:
            batches = prefetched(batches, self.work.reader)
        return (self.workers.submit(self.work.task(planned), "batch") for planned in batches)


def _usage() -> tuple[int, float]:
    """How often this thread (outside Linux, any thread) has slept, as for the disk, and its CPU seconds."""
    return resource.getrusage(getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF)).ru_nvcsw, thread_time()
