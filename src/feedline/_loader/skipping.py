"""Moving a loader on by whole steps."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

from feedline._arguments import whole_number
from feedline._loader.iterator import EpochIterator
from feedline._loader.runner import Runner
from feedline._loader.state import Progress, resume_position
from feedline._plan.schedule import Position, Schedule, next_epoch


def skip(runner: Runner, steps: int) -> None:
    """The skipped steps count as delivered, so their epoch gives fewer batches."""
    if runner.refusal_to_skip is not None:
        raise RuntimeError(runner.refusal_to_skip)
    if not (steps := whole_number("steps", steps, least=0)):
        return
    schedule, start = _start(runner)
    if schedule.limit is None and not (runner.program.is_planned or runner.program.is_endless):
        _read_past(runner, start, steps * schedule.accumulate)
    elif schedule.steps_per_epoch != 0:
        _jump(runner, schedule, start, schedule.skipped(start.position, steps))


def skip_under_trainer(runner: Runner, steps: int) -> None:
    """For a framework that counts an epoch's batches itself: the data moves on, and the epoch's step stays."""
    if runner.outline().steps_per_epoch is None:
        skip(runner, steps)
    elif runner.steps is None:
        raise RuntimeError(
            "skip() would shorten this epoch, and the trainer relies on its length.\n"
            "Train on a Loader with steps=, whose epochs take the missing steps from the data that follows."
        )
    elif steps := whole_number("steps", steps, least=0):
        schedule, start = _start(runner)
        _jump(runner, schedule, start, schedule.ahead(start.position, steps)._replace(step=start.position.step))


@contextmanager
def copied_by_trainer(runner: Runner, call: str) -> Iterator[None]:
    """Refuses skips that the trainer's copy of this loader would miss. `call` is how to skip on that copy."""
    refusal = f"The trainer runs a copy of this loader, which its skip() does not move.\nCall {call} in a callback."
    if runner.epochs.has_skipped:
        raise RuntimeError(refusal)
    runner.refusal_to_skip = refusal
    try:
        yield
    finally:
        runner.refusal_to_skip = None


def _start(runner: Runner) -> tuple[Schedule, Progress]:
    """The step that a skip counts from."""
    schedule, epochs = runner.checked_schedule(), runner.epochs
    progress = epochs.reached(runner.is_running) or Progress(schedule.at(epochs.epoch))
    if micro := progress.position.micro:
        raise RuntimeError(
            f"skip() moves by whole steps, and {micro} of this step's micro-batches have been delivered.\n"
            "Call it after a step's last micro-batch."
        )
    if progress.finished:
        progress = Progress(next_epoch(progress.position), lanes=progress.lanes)
    return schedule, Progress(resume_position(progress, schedule), lanes=progress.lanes)


def _jump(runner: Runner, schedule: Schedule, start: Progress, end: Position) -> None:
    """A stream keeps its cursors, and its feed reads on from them at the next batch."""
    runner.epochs.skip_to(Progress(end, schedule.is_end(end), lanes=start.lanes), end.offset - start.position.offset)


def _read_past(runner: Runner, start: Progress, batches: int) -> None:
    """For one pass over a stream, where only reading tells which steps exist."""
    epochs = runner.epochs
    epochs.skip_to(start)
    while batches:
        batches -= sum(1 for _ in islice(EpochIterator(runner), batches))
    assert epochs.progress is not None
    epochs.skip_to(epochs.progress)
