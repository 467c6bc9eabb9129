"""Times contenders in turn, each in a process of its own that is frozen outside its rounds.

A contender is drained flat out, and its clock runs whenever it does. So its rounds are slices of one unbroken run: it
cannot work ahead in another's round, nor start its own with batches that were made off the clock.
"""

import gc
import multiprocessing
import os
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

from . import CORES

DEADLINE = 300
ENDINGS = (signal.SIGTERM, signal.SIGHUP)


class NotRunError(Exception):
    """A child process failed, or did other work than was asked."""


@dataclass(frozen=True)
class Contender:
    name: str
    batches: Callable[[], Iterator[Any]]  # Endless.
    check: Callable[[Iterator[Any]], str]  # Reads some batches, and raises or says what it found.
    count: Callable[[Any], int]
    seconds: Callable[[Any], float] | None = None  # For work that keeps its own time.


@dataclass(frozen=True)
class Job:
    """Work that must not repeat in a process. Each round has a new one, and a new folder."""

    name: str
    start: Callable[[Path], Callable[[], Any]]  # Gets ready, and returns the work.
    check: Callable[[Any], str]
    count: int


@dataclass
class Result:
    """For each round, the count for a second of wall time and the CPU seconds for one of the count."""

    rates: list[float] = field(default_factory=list)
    costs: list[float] = field(default_factory=list)
    start_ups: list[float] = field(default_factory=list)  # A job's, in CPU seconds.
    checked: str = ""
    failure: str = ""


@dataclass(frozen=True)
class Child:
    process: psutil.Process
    pipe: Connection

    def family(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]

    def receive(self) -> Any:
        if not self.pipe.poll(DEADLINE):
            raise NotRunError(f"no answer in {DEADLINE} s")
        try:
            answer = self.pipe.recv()
        except EOFError:
            raise NotRunError("its process died") from None
        if isinstance(answer, NotRunError):
            raise answer
        return answer

    def receive_and_freeze(self) -> Any:
        answer, deadline = self.receive(), time.monotonic() + DEADLINE
        while self.process.status() != psutil.STATUS_STOPPED:
            if time.monotonic() > deadline:
                raise NotRunError(f"it did not stop in {DEADLINE} s")
            time.sleep(0.001)
        _signal(self.family(), signal.SIGSTOP)  # Workers may have left the process group.
        return answer


def _signal(family: list[psutil.Process], number: int) -> None:
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def _cpu_seconds(family: list[psutil.Process]) -> float:
    """Of every thread of these processes, and of their children that have ended."""
    total = 0.0
    for process in family:
        with suppress(psutil.NoSuchProcess, OSError):
            ended, clock = process.cpu_times(), (~process.pid << 3) | 2  # As clock_getcpuclockid, which Python lacks.
            total += time.clock_gettime(clock) + ended.children_user + ended.children_system
    return total


@contextmanager
def _forked(work: Callable[[Connection], None]) -> Iterator[Child]:
    def main() -> None:
        os.setpgid(0, 0)
        for number in ENDINGS:
            signal.signal(number, signal.SIG_DFL)
        os.dup2(2, 1)  # Standard output is for the tables.
        try:
            work(theirs)
        except NotRunError as error:
            theirs.send(error)
        except Exception as error:
            traceback.print_exc()
            theirs.send(NotRunError(" ".join(f"{type(error).__name__}: {error}".split())[:200]))
        time.sleep(DEADLINE)  # Stays to be killed, together with its workers.

    for number in ENDINGS:  # Unwinds, or frozen children would be left behind.
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=main)
    process.start()
    theirs.close()
    child = Child(psutil.Process(process.pid), ours)
    try:
        yield child
    finally:
        with suppress(psutil.NoSuchProcess):
            _signal(child.family(), signal.SIGKILL)
        process.join(10)
        ours.close()


def apart(work: Callable[[], Any]) -> Any:
    """Runs `work` in a child, so that this process starts no threads and stays safe to fork."""
    with _forked(lambda pipe: pipe.send(work())) as child:
        return child.receive()


def _drain(contender: Contender, batches: Iterator[Any], seconds: float) -> tuple[int, float]:
    count, own, start = 0, 0.0, time.perf_counter()
    while (wall := time.perf_counter() - start) < seconds:
        for _ in range(CORES):  # Workers that each make whole batches deliver them in bursts of one a worker.
            batch = next(batches)
            count += contender.count(batch)
            own += contender.seconds(batch) if contender.seconds else 0
    return count, own or wall


def _serve(contender: Contender, seconds: float, pipe: Connection) -> None:
    batches = contender.batches()
    answer: Any = contender.check(batches)
    _drain(contender, batches, seconds)  # Uses up what was prefetched during the check.
    while True:
        pipe.send(answer)
        os.killpg(0, signal.SIGSTOP)
        answer = _drain(contender, batches, seconds)


def race(contenders: list[Contender], rounds: int, seconds: float) -> dict[str, Result]:
    """A contender that fails has the reason in its result, and no figures."""
    results, children = {contender.name: Result() for contender in contenders}, {}
    with ExitStack() as stack:
        for contender in contenders:
            child = stack.enter_context(_forked(lambda pipe, contender=contender: _serve(contender, seconds, pipe)))
            try:
                results[contender.name].checked = child.receive_and_freeze()
                children[contender.name] = child
            except NotRunError as error:
                results[contender.name].failure = str(error)
                _signal(child.family(), signal.SIGKILL)
        for number in range(rounds):
            for name, child in list(children.items())[:: -1 if number % 2 else 1]:  # Turn about, to cancel drift.
                before = _cpu_seconds(family := child.family())
                _signal(family, signal.SIGCONT)
                try:
                    count, wall = child.receive_and_freeze()
                except NotRunError as error:
                    results[name] = Result(failure=str(error))
                    _signal(children.pop(name).family(), signal.SIGKILL)
                    continue
                results[name].rates.append(count / wall)
                results[name].costs.append((_cpu_seconds(child.family()) - before) / count)
    return results


def _timed(job: Job) -> tuple[float, float, float, str]:
    def cpu() -> float:
        return _cpu_seconds([psutil.Process(), *psutil.Process().children(recursive=True)])

    with tempfile.TemporaryDirectory() as folder:
        before, work = cpu(), job.start(Path(folder))
        gc.freeze()  # Or a collection would copy every page that the fork shares.
        ready, start = cpu(), time.perf_counter()
        output, wall = work(), time.perf_counter() - start
        return job.count / wall, (cpu() - ready) / job.count, ready - before, job.check(output)


def race_once_through(jobs: list[Job], rounds: int) -> dict[str, Result]:
    results = {job.name: Result() for job in jobs}
    for number in range(rounds):
        for job in jobs[:: -1 if number % 2 else 1]:
            if (result := results[job.name]).failure:
                continue
            try:
                rate, cost, start_up, result.checked = apart(lambda job=job: _timed(job))
            except NotRunError as error:
                results[job.name] = Result(failure=str(error))
                continue
            result.rates.append(rate)
            result.costs.append(cost)
            result.start_ups.append(start_up)
    return results
