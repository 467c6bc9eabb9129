"""Showing how far a long build has come, on one rank."""

import sys
import time
from contextlib import ExitStack
from typing import Any

from feedline._errors import printable
from feedline._log import announce, is_first_rank

_QUIET_SECONDS = 2.0
_LOG_EVERY = 30.0


class Progress(ExitStack):
    """A bar in a terminal, else a log line now and then. Silent for work that ends within moments."""

    def __init__(self, task: str, total: int) -> None:
        super().__init__()
        self._task = printable(task[:1].upper() + task[1:])
        self._total = total
        self._due = time.monotonic() + _QUIET_SECONDS
        self._bar: Any = None

    def update(self, done: int) -> None:
        if self._bar is not None:
            self._bar.update(self._bar.task_ids[0], completed=done)
        elif time.monotonic() >= self._due and done < self._total and is_first_rank():
            if sys.stderr is not None and sys.stderr.isatty():
                self._open_bar(done)
            else:
                self._due = time.monotonic() + _LOG_EVERY
                announce(f"{self._task}: {100 * done // self._total}%.")

    def _open_bar(self, done: int) -> None:
        from rich import console, markup, progress

        self._bar = self.enter_context(progress.Progress(console=console.Console(stderr=True)))
        self._bar.add_task(markup.escape(self._task), total=self._total, completed=done)
