"""The stage after the workers, in which DALI finishes their batches."""

import atexit
import time
import weakref
from collections.abc import Callable
from functools import partial

from feedline._engine.feed import Feed, Wait
from feedline._errors import DataError, printable
from feedline._indexed.feed import DatasetFeed
from feedline._ops.context import Result
from feedline._plan.keys import derive
from feedline._plan.schedule import Position, Schedule
from feedline._records.values import size_of
from feedline._workers.pool import Job
from feedline._workers.task import Task
from feedline._workers.workspace import NO_RECORD
from feedline.dali._graph import Graph, Hardware, Rejected
from feedline.torch._device import POLL_SECONDS, OnDevice

_open: "weakref.WeakSet[Feed]" = weakref.WeakSet()


class ThroughDali(OnDevice):
    """Runs a graph on the host's batches. `may_skip` says whether `skip_errors` covers what DALI refuses."""

    inner: DatasetFeed
    _is_in_dali = False

    def __init__(
        self,
        inner: Feed,
        schedule: Schedule,
        hardware: Hardware,
        depth: int,
        graph: Callable[[Hardware], Graph],
        may_skip: bool,
        timeout: float | None,
    ) -> None:
        super().__init__(inner, schedule, hardware.device, depth)
        self._graph: Graph | None = graph(hardware)
        self._may_skip, self._timeout = may_skip, timeout or float("inf")
        _open.add(self)

    def close(self) -> None:
        super().close()
        self._graph = None

    def start(self, position: Position, host_batch: Wait) -> Wait:
        return partial(self._with_stand_ins, position, super().start(position, host_batch))

    def transfer(self, position: Position, result: Result) -> Result:
        graph, seed = self._graph, derive(self.inner.work.reader.seed, "dali", self.schedule.shard, *position)
        assert graph is not None
        start = time.perf_counter()
        self._is_in_dali = True
        try:
            batch = graph(result.value, seed)
        finally:
            self._is_in_dali = False
        seconds = result.seconds | {"DALI": time.perf_counter() - start}
        return super().transfer(position, result._replace(value=batch, nbytes=size_of(batch), seconds=seconds))

    def wait(self, position: Position, job: Job) -> Result:
        waited, pause = 0.0, min(POLL_SECONDS, self._timeout / 4)
        while not job.wait(pause):
            if (waited := (waited + pause) * self._is_in_dali) > self._timeout:
                raise TimeoutError(
                    f"{self.inner.work.locate(self._task(position), NO_RECORD)}: DALI has spent {self._timeout:g} s on "
                    "it.\nFix the record or the graph, or raise the loader's timeout."
                )
        return super().wait(position, job)

    def _task(self, position: Position) -> Task:
        return self.inner.work.task(next(self.schedule.batches(position)))

    def _again(self, task: Task) -> Result:
        return self.inner.workers.submit(task)()  # type: ignore[no-any-return]

    def _with_stand_ins(self, position: Position, wait: Wait) -> Result:
        """Has the workers make the batch again, without each record that DALI rejects."""
        task = None
        while True:
            try:
                return wait()
            except Rejected as rejected:
                task = task or self._task(position)
                if not (self._may_skip and (spared := task.skipping(rejected.index, rejected.why))):
                    remedy = "raise the limit of .skip_errors()" if self._may_skip else "add .skip_errors() at the end"
                    raise DataError(
                        f"{self.inner.work.locate(task, rejected.index)}: {printable(rejected.why)}.\n"
                        f"Replace or remove the record, or {remedy} to train past it."
                    ) from None
            wait = super().start(position, partial(self._again, task := spared))


@atexit.register
def _close_all() -> None:
    """Closes the feeds before DALI's own exit hook, which would destroy a pipeline while a thread is running it."""
    for feed in list(_open):
        feed.close()
