"""The loader's position: which epoch is next, and how far the caller has come in it."""

from feedline._loader.route import Route
from feedline._loader.state import Progress, resume_position
from feedline._log import warn
from feedline._ops.context import Cursors
from feedline._plan.schedule import Schedule, next_epoch

_RESTARTS_BEFORE_WARNING = 2  # One restart is a peek, or a framework's sanity check.


class EpochTracker:
    """Counts delivered batches, since frameworks stop at `len` and never see `StopIteration`."""

    def __init__(self, route: Route) -> None:
        self.route = route
        self.epoch = 0
        self.progress: Progress | None = None
        """What was last delivered or loaded; None at the start of `epoch`."""
        self.moves = 0
        """How often the caller has set the epoch or loaded a state. An iterator that sees this change starts afresh."""
        self.jumps = 0
        """How often the caller has skipped. An iterator that sees this change goes on from there, or ends."""
        self.has_skipped = False
        """Whether a skip has moved the position since the last batch was delivered."""
        self._skipped_offsets = 0
        self._delivered = 0
        self._loaded: Progress | None = None
        self._start: Progress | None = None
        """Where the last epoch ended, which after a change of split is not where an unbroken run's would have."""
        self._restarts = 0
        self._warned = False

    def cursors(self) -> Cursors:
        return (self.progress and self.progress.lanes) or {}

    def unread(self) -> int:
        """How many of a stream's positions were skipped since its cursors were taken."""
        return self._skipped_offsets if self.has_skipped else 0

    def reached(self, is_running: bool) -> Progress | None:
        """`progress`, unless it is that of a peek: a loop that has been left after one batch."""
        is_peek = self._delivered == 1 and not is_running and not (self.progress and self.progress.finished)
        return self._pending() if is_peek else self.progress

    def set_epoch(self, epoch: int) -> None:
        # A state saved at an epoch's end stays loaded for that epoch, which then has nothing left to give.
        if epoch != self.epoch and not (self._loaded and self._loaded.position.epoch == epoch):
            self._loaded = self._start = None
            self.has_skipped = False
            self.moves += 1
            self.route.restart(epoch)
        self.progress = self._loaded or self._start
        self.epoch = epoch
        self._restarts = 0

    def load(self, progress: Progress) -> None:
        self._place(progress)
        self.route.resume(progress.position)
        self.has_skipped = False
        self.moves += 1

    def skip_to(self, progress: Progress, offsets: int = 0) -> None:
        """`offsets` is how far that leaves a stream's cursors behind."""
        self._place(progress)
        self.route.place(progress.position)
        self._skipped_offsets, self.has_skipped = self.unread() + offsets, True
        self.jumps += 1

    def begin(self, schedule: Schedule) -> Progress:
        """Where a new iterator starts."""
        if known := self._pending():
            start = Progress(resume_position(known, schedule), lanes=known.lanes)
        else:
            start = Progress(schedule.at(self.epoch))
        if self.progress not in (None, self._loaded, self._start) and not (self.progress and self.progress.finished):
            self._note_restart(schedule)
        self.route.place(start.position)
        return start

    def record(self, progress: Progress, delivered: int = 0) -> None:
        """`delivered` counts one iterator's batches. A peek at the first leaves a loaded position for the real loop."""
        self.progress, self._delivered = progress, delivered
        if delivered:
            self.has_skipped = False
        if delivered > 1 or progress.finished:
            self._loaded = None
        if progress.finished:
            self._start = Progress(next_epoch(progress.position), lanes=progress.lanes)
            self.epoch = self._start.position.epoch
            self._restarts = 0

    def _place(self, progress: Progress) -> None:
        self._start = self._loaded = None
        self._restarts = 0
        self.epoch = progress.position.epoch
        self.record(progress)
        self._loaded = progress

    def _pending(self) -> Progress | None:
        """What the next loop starts from, if not from the top of its epoch."""
        known = (each for each in (self._loaded, self._start) if each and each.position.epoch == self.epoch)
        return next(known, None)

    def _note_restart(self, schedule: Schedule) -> None:
        self._restarts += 1
        if self._restarts >= _RESTARTS_BEFORE_WARNING and not self._warned and schedule.order.seed is not None:
            self._warned = True
            warn(
                f"Epoch {self.epoch} keeps being left early and started again, so the same batches repeat. "
                "Call loader.set_epoch(epoch) before each loop, or pass steps= for shorter epochs."
            )
