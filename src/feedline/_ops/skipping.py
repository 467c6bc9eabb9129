"""`skip_errors`: telling a bad record from bad storage, and finding its stand-in."""

import time
import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from feedline._errors import DataError, printable
from feedline._log import report
from feedline._ops.context import Run, Skip
from feedline._ops.operation import Context, Operation
from feedline._plan.keys import record_keys
from feedline._plan.order import Order, Picks
from feedline._records.columns import Columns
from feedline._sources.file_bytes import NO_SUCH_FILE, FileBytes

T = TypeVar("T")
Read = Callable[[Picks, Run], Sequence[Any]]

_ATTEMPTS = 256
_BACKOFF = (0.1, 0.4, 1.6)
_PARSERS = ("PIL", "gzip", "bz2", "pyarrow")  # These raise OSError for bad bytes.


@dataclass(frozen=True)
class SkipErrors(Operation):
    """Marks how far the reader guards. It changes no record itself."""

    limit: int
    tag = "SkipErrors"

    @property
    def name(self) -> str:
        return "skip_errors"

    @property
    def writes(self) -> tuple[()]:
        return ()

    @property
    def identity(self) -> object:
        return self.name

    def apply(self, records: Sequence[Any], context: Context) -> Sequence[Any]:
        if not isinstance(records, Columns):
            return records
        columns = records.columns.items()  # A file that is read later would be read unguarded.
        return Columns({name: list(c) if isinstance(c, FileBytes) else c for name, c in columns}, len(records))


@dataclass(frozen=True)
class Guard:
    """Reads records, with a stand-in from `order` for each bad one: so a slice never borrows from outside itself."""

    read: Read
    locate: Callable[[Picks, int], str]
    order: Order
    limit: int

    def __call__(self, picks: Picks, run: Run) -> tuple[Sequence[Any], Picks]:
        """The records, and the picks that they really are."""
        if not run.condemned:
            skipped = len(run.skipped)
            try:
                return patiently(partial(self.read, picks, run), run), picks
            except Exception as error:
                if not is_records_fault(error):
                    raise
                del run.skipped[skipped:]
        found = [self._one(picks[index : index + 1], run.only([index])) for index in range(len(picks))]
        return [record for record, _ in found], Picks.join([pick for _, pick in found])

    def _one(self, pick: Picks, run: Run) -> tuple[Any, Picks]:
        deaths = [why for place, why in run.condemned if place == run.places[0]]
        run = replace(run, condemned=())  # Or a guard further in would pass over the stand-in too.
        skip = None
        for attempt in range(_ATTEMPTS):
            candidate = self._stand_in(pick, attempt) if attempt else pick
            if attempt < len(deaths):
                why = deaths[attempt]
            else:
                try:
                    return patiently(partial(self.read, candidate, run), run)[0], candidate
                except Exception as error:
                    if not is_records_fault(error):
                        raise
                    why, last = summary(error, self.locate(candidate, 0)), error
            if skip is None:
                run.skipped.append(skip := Skip(run.places[0], self.locate(pick, 0), why, self.limit))
        assert skip is not None
        raise DataError(
            f"{skip.where}: {skip.why}, and {_ATTEMPTS - 1} stand-ins for it failed too.\n"
            "Nearly every record is bad, which skip_errors cannot help. Mend the cause."
        ) from last

    def _stand_in(self, pick: Picks, attempt: int) -> Picks:
        key = record_keys(self.order.seed or 0, f"stand-in/{attempt}", pick.visits, pick.ids)
        position = (key % np.uint64(self.order.length or 1 << 31)).astype(np.int64)
        return self.order.resolve(Picks(position, np.zeros_like(position), pick.visits))


class SkipCount:
    """Logs skipped records, and holds them to their limit."""

    def __init__(self, scope: str) -> None:
        self.count = 0
        self._scope = scope

    def add(self, skipped: Iterable[Skip]) -> None:
        """Counts all of them or, if it raises, none."""
        skipped = list(skipped)
        for count, skip in enumerate(skipped, self.count + 1):
            if count > skip.limit:
                raise DataError(
                    f"{skip.where}: {skip.why}. That makes {count} bad records in {self._scope}, past "
                    f"skip_errors(limit={skip.limit}).\nMend the records that the log names, or raise the limit."
                )
        for skip in skipped:
            report(f"Skipped {skip.where}: {skip.why}.")
        self.count += len(skipped)


def is_records_fault(error: Exception) -> bool:
    """Whether it would recur on every machine. Only then does skipping keep the steps the same everywhere."""
    if isinstance(error, MemoryError | ImportError):
        return False
    if not isinstance(error, OSError):
        return True
    if error.errno is not None:
        return error.errno in NO_SUCH_FILE
    frame, _ = list(traceback.walk_tb(error.__traceback__))[-1]
    modules = (type(error).__module__, frame.f_globals.get("__name__", ""))
    return isinstance(error, FileNotFoundError) or any(name.partition(".")[0] in _PARSERS for name in modules)


def patiently(read: Callable[[], T], run: Run) -> T:
    skipped = len(run.skipped)
    for pause in _BACKOFF:
        try:
            return read()
        except OSError as error:
            if is_records_fault(error):
                raise
        del run.skipped[skipped:]
        run.workspace.beat()
        time.sleep(pause)
    return read()


def summary(error: Exception, where: str) -> str:
    line = str(error).partition("\n")[0].removeprefix(f"{where}: ").rstrip(".")[:300]
    return printable(line if isinstance(error, DataError) else f"{type(error).__name__}: {line}")
