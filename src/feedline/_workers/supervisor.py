"""Waiting for a job without hanging, and running it again when its worker is lost."""

import logging
import warnings
from collections.abc import Callable
from typing import Any

from feedline._errors import DataError
from feedline._log import report
from feedline._workers.pool import Job, Pool, WorkerLost
from feedline._workers.task import Task, Work
from feedline._workers.workspace import NO_RECORD, PARTNER

DEFAULT_TIMEOUT = 120.0  # A task waits through about four at most, which is under a collective's ten minutes.

_REPORT_AFTER = 30.0
_TO_START = 300.0  # Imports from a busy network file system can take minutes.
_MOST_LOSSES = 12
_DEATHS_ALONE = 4  # In a row. Kills from outside come in bursts, and must not get a good record blamed or skipped.


class Supervisor:
    """Watches a pool's jobs from the waiting caller. `timeout` is the longest that a worker may make no progress."""

    def __init__(self, work: Work, pool: Pool, timeout: float | None, on_restart: Callable[[], None]) -> None:
        self._restarts = 0
        self._on_restart = on_restart
        self._work = work
        self.pool = pool
        self._timeout = timeout or float("inf")

    def finish(self, task: Task, job: Job) -> Any:
        """The task's result. Raises the task's exception, or an error naming what kills or stalls its workers."""
        losses: list[WorkerLost] = []
        while True:
            try:
                return self._result(task, job)
            except WorkerLost as loss:
                losses.append(loss)
            if len(losses) > 1 and (culprit := self._single_out(task, losses)):
                task, losses = self._skip(task, *culprit), []
            elif len(losses) >= _MOST_LOSSES or sum(loss.stalled for loss in losses) > 1:
                raise self._error_for(task, NO_RECORD, losses[-1])
            job = self.pool.submit(task)

    def _result(self, task: Task, job: Job) -> Any:
        try:
            if not job.wait(min(0.05, self._timeout / 4)):
                self._watch(task, job)
        finally:
            if self.pool.losses:
                self._report_losses()
        return job.result()

    def _watch(self, task: Task, job: Job) -> None:
        """Waits for a slow job. It sums its own waits, not wall time, since all processes may have been suspended."""
        heartbeat, quiet, reported = job.heartbeat(), 0.0, False
        while not job.wait(pause := min(0.25, self._timeout / 4)):
            quiet += pause
            if (latest := job.heartbeat()) != heartbeat:
                heartbeat, quiet, reported = latest, 0.0, False
            limit = max(self._timeout, _TO_START) if heartbeat.starting else self._timeout
            if quiet >= limit:
                job.give_up()
                quiet = 0.0
            elif quiet >= min(_REPORT_AFTER, limit / 2) and not reported:
                reported = True
                where = "loading the pipeline" if heartbeat.starting else self._work.locate(task, heartbeat.record)
                report(f"A worker has spent {quiet:.1f} s on {where}.\n{job.stack()}")

    def _report_losses(self) -> None:
        losses, self.pool.losses = self.pool.losses, []
        for loss in losses:
            self._restarts += 1
            self._on_restart()
            if self._restarts == 1:
                warnings.warn(
                    f"A worker {loss.how}. It was replaced and its task is run again, so the batches are unchanged. "
                    "loader.stats() counts any further ones.",
                    RuntimeWarning,
                    stacklevel=1,
                )
            else:
                report(f"A worker {loss.how}, and was replaced ({self._restarts} so far).", logging.INFO)

    def _single_out(self, task: Task, losses: list[WorkerLost]) -> tuple[int, WorkerLost] | None:
        """Finds a record that kills or stalls a worker by itself. One death may be a kill from outside."""
        before, last = losses[-2:]
        if (suspect := last.record) != before.record:
            return None
        if suspect != NO_RECORD and before.stalled and last.stalled:
            return suspect, last
        suspects = self._work.suspects(task)
        if suspect in suspects or suspect >= PARTNER:
            suspects = [suspect]
        elif len(losses) > 2:  # Every record has been tried alone already.
            return None
        for index in suspects:
            deaths = 0
            while loss := self._loss_in(task._replace(trial=index)):
                deaths += 1
                if loss.stalled or deaths == _DEATHS_ALONE:
                    return index, loss
        return None

    def _loss_in(self, trial: Task) -> WorkerLost | None:
        try:
            self._result(trial, self.pool.submit(trial))
        except WorkerLost as loss:
            return loss
        except Exception as error:  # The whole task will raise it again.
            report(f"A record raised {error!r} when tried alone.", logging.DEBUG)
        return None

    def _skip(self, task: Task, index: int, loss: WorkerLost) -> Task:
        # A stall may be the storage's fault, and skipping for it would make the batches depend on timing.
        spared = None if loss.stalled else task.skipping(index, f"its worker {loss.how}")
        if spared is None:
            raise self._error_for(task, index, loss)
        return spared

    def _error_for(self, task: Task, index: int, loss: WorkerLost) -> Exception:
        where, stack = self._work.locate(task, index), f"{loss.stack.rstrip()}\n".lstrip()
        if loss.stalled:
            return TimeoutError(
                f"{where}: workers keep stalling on it, for {self._timeout:g} s each time.\n{stack}"
                "Fix the record, the function or the storage, or raise the loader's timeout."
            )
        if index == NO_RECORD:
            return RuntimeError(
                f"{where}: workers keep dying on it, though on no single record. The last {loss.how}.\n{stack}"
                "If memory is short, use fewer workers or smaller batches."
            )
        return DataError(
            f"{where}: each worker that takes this record dies. The last {loss.how}.\n{stack}"
            "Fix the record or the function, or let .skip_errors(limit=...) skip it."
        )
