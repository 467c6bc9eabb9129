"""The stage after the workers, in which DALI finishes their batches."""

import atexit
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from feedline._engine.batching import BatchMaker
from feedline._engine.feed import Feed
from feedline._engine.prefetch import Inline, Prefetch
from feedline._errors import DataError, printable
from feedline._ops.context import Made
from feedline._plan.keys import derive
from feedline._plan.schedule import Position, Schedule, Task
from feedline._records.values import size_of
from feedline._workers.buffers import BufferPool
from feedline._workers.pool import Job
from feedline._workers.threads import Threads
from feedline._workers.workspace import NO_RECORD, Workspace
from feedline.dali._graph import Graph, Hardware, Rejected
from feedline.torch._device import claim
from feedline.torch._tensors import map_tensors

_DEPTH = 2  # As DALI's own queue.

_open: "weakref.WeakSet[Feed]" = weakref.WeakSet()


@dataclass(frozen=True)
class Division:
    """A dataset's work, divided between feedline's workers and DALI."""

    maker: BatchMaker
    graph: Callable[[Hardware], Graph]
    may_skip: bool
    """Whether `skip_errors` covers what DALI refuses."""


class ThroughDali(Feed):
    """Runs the graph on `host`'s batches, in a thread ahead of the caller unless the host works in the caller."""

    def __init__(
        self, schedule: Schedule, host: Feed, division: Division, hardware: Hardware, timeout: float | None
    ) -> None:
        self._schedule, self._host, self._division, self._hardware = schedule, host, division, hardware
        self._timeout = timeout or float("inf")
        self._stream = None if hardware.gpu is None else torch.cuda.Stream(hardware.device)  # type: ignore[no-untyped-call]
        self._graph: Graph | None = division.graph(hardware)
        self._in_dali: tuple[Task, float] | None = None
        self._ahead: Feed = (
            Inline(schedule, self._make)
            if isinstance(host, Inline)
            else Prefetch(schedule, Threads(self._make, 1, BufferPool()), self._finish, _DEPTH, max_bytes=1 << 62)
        )
        _open.add(self)

    def take(self, position: Position) -> Made:
        try:
            made = self._ahead.take(position)
        except Rejected as rejected:
            made = self._without(next(self._schedule.tasks(position)), rejected)
        return made if self._stream is None else made._replace(batch=map_tensors(made.batch, claim))

    def close(self) -> None:
        self._host.close()  # First, because DALI's thread may be waiting for it.
        self._ahead.close()
        self._graph = None

    def _make(self, task: Task, workspace: Workspace) -> Made:
        graph, made = self._graph, self._host.take(task.position)
        assert graph is not None
        self._in_dali = task, time.monotonic()
        try:
            return self._through(graph, task, made)
        finally:
            self._in_dali = None

    def _through(self, graph: Graph, task: Task, made: Made) -> Made:
        seed = derive(self._division.maker.reader.seed, "dali", self._schedule.shard, *task.position)
        start = time.perf_counter()
        if self._stream is None:
            batch = self._delivered(graph(made.batch, seed))
        else:
            with torch.cuda.device(self._hardware.device), torch.cuda.stream(self._stream):
                batch = self._delivered(graph(made.batch, seed))
                self._stream.synchronize()
        seconds = made.seconds | {"DALI": time.perf_counter() - start}
        return made._replace(batch=batch, nbytes=size_of(batch), seconds=seconds)

    def _delivered(self, batch: Any) -> Any:
        return map_tensors(batch, lambda tensor: tensor.to(self._hardware.device))

    def _finish(self, task: Task, job: Job) -> Any:
        """The deadline is for DALI alone, since the host's feed has its own."""
        while not job.wait(min(1.0, self._timeout / 4)):
            if (running := self._in_dali) and time.monotonic() - running[1] > self._timeout:
                raise TimeoutError(
                    f"{self._division.maker.locate(running[0], NO_RECORD)}: DALI has spent {self._timeout:g} s on it.\n"
                    "Mend the record or the graph, or raise the loader's timeout."
                )
        return job.result()

    def _without(self, task: Task, rejected: Rejected) -> Made:
        """Makes the batch again in the caller, with stand-ins. It is rare, so it can afford a graph of its own."""
        maker, graph = self._division.maker, self._division.graph(self._hardware)
        while self._division.may_skip and (spared := maker.without(task, rejected.place, rejected.why)):
            try:
                return self._through(graph, task := spared, maker(spared, Workspace()))
            except Rejected as another:
                rejected = another
        remedy = "raise the limit of .skip_errors()" if self._division.may_skip else "add .skip_errors() at the end"
        raise DataError(
            f"{maker.locate(task, rejected.place)}: {printable(rejected.why)}.\n"
            f"Replace or remove the record, or {remedy} to train past it."
        ) from None


@atexit.register
def _close_all() -> None:
    """Runs before DALI's own exit hook, which would destroy a pipeline under the thread that is running it."""
    for feed in list(_open):
        feed.close()
