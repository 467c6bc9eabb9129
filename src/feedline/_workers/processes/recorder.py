"""A worker's flight recorder: a small shared file that can be read however the worker ended."""

import os
import signal

from feedline._workers.pool import Heartbeat
from feedline._workers.processes.memory import map_file, unnamed_file
from feedline._workers.workspace import NO_RECORD

STACK_SIGNAL = signal.SIGURG  # Ignored by default, so harmless to a worker that has not set its handler yet.

_BEATS, _RECORD, _PID, _READY, _ENDED, _EXIT_CODE = range(6)
_HEADER_BYTES = 64
_MOST_STACK_BYTES = 8192
_CAUSES = {"SIGKILL": " (perhaps for want of memory)", "SIGVTALRM": " (a decoder was stuck in a loop)"}


class Recorder:
    """The file holds the worker's heartbeat, pid and exit code, followed by the stacks that `faulthandler` writes."""

    def __init__(self, descriptor: int | None = None) -> None:
        self.descriptor = unnamed_file(_HEADER_BYTES) if descriptor is None else descriptor
        self.numbers = map_file(self.descriptor).data[:_HEADER_BYTES].cast("q")
        if descriptor is None:
            self.numbers[_RECORD] = NO_RECORD
            os.lseek(self.descriptor, 0, os.SEEK_END)
        self._read_up_to = _HEADER_BYTES

    def note_started(self, pid: int) -> None:
        self.numbers[_PID] = pid

    def note_ready(self) -> None:
        self.numbers[_READY] = 1

    def note_ended(self, exit_code: int) -> None:
        self.numbers[_EXIT_CODE], self.numbers[_ENDED] = exit_code, 1

    def heartbeat(self) -> Heartbeat:
        return Heartbeat(self.numbers[_BEATS], self.numbers[_RECORD], starting=not self.numbers[_READY])

    def signal(self, number: int) -> bool:
        """Sends the worker a signal. Returns False if the worker is not running."""
        if not self.numbers[_PID] or self.numbers[_ENDED]:
            return False
        try:
            os.kill(self.numbers[_PID], number)
        except ProcessLookupError:
            return False
        return True

    def new_text(self) -> str:
        """The stacks written since the last call."""
        start, self._read_up_to = self._read_up_to, os.fstat(self.descriptor).st_size
        return os.pread(self.descriptor, min(self._read_up_to - start, _MOST_STACK_BYTES), start).decode(
            errors="replace"
        )

    def ending(self) -> str:
        code = self.numbers[_EXIT_CODE] if self.numbers[_ENDED] else -signal.SIGKILL
        if code >= 0:
            return f"exited with status {code}"
        name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
        return f"was killed by {name}{_CAUSES.get(name, '')}"
