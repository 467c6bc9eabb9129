"""`skip_errors`: telling a bad record from bad storage, and finding its stand-in."""

import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from feedline._errors import DataError, printable
from feedline._log import report
from feedline._ops.context import Skip, TaskContext
from feedline._ops.operation import Context, Operation
from feedline._plan.keys import record_keys
from feedline._plan.order import Order, Picks
from feedline._records.columns import Columns
from feedline._records.needs import Needs
from feedline._sources.file_bytes import NO_SUCH_FILE, FileBytes

T = TypeVar("T")

STAND_INS = 255
_BACKOFF = (0.1, 0.4, 1.6)
_PARSERS = ("PIL", "gzip", "bz2", "pyarrow")  # These raise OSError for bad bytes.


@dataclass(frozen=True)
class SkipErrors(Operation):
    """Marks the end of the part of a chain whose errors are skipped. It changes no record itself."""

    limit: int
    tag = "SkipErrors"
    name = identity = "skip_errors"

    def apply(self, records: Sequence[Any], context: Context) -> Sequence[Any]:
        if not isinstance(records, Columns):
            return records
        columns = records.columns.items()  # A file that is read later would be read unguarded.
        return Columns({name: list(c) if isinstance(c, FileBytes) else c for name, c in columns}, len(records))

    def needs(self, after: Needs) -> Needs:
        return after


def stand_ins(pick: Picks, order: Order) -> Iterator[Picks]:
    """Records to try in place of a bad one. They come from `order`, so a slice never borrows from outside itself."""
    own = 0 if pick.places is None else pick.places.item(0)
    for attempt in range(1, STAND_INS + 1):
        key = record_keys(order.seed or 0, f"stand-in/{attempt}", pick.visits, pick.ids)
        position = np.array([order.stand_in(own, key.item(), attempt)])
        yield order.find(Picks(position, np.zeros_like(position), pick.visits))


class SkipCount:
    """Logs skipped records, and holds them to their limit."""

    def __init__(self, scope: str) -> None:
        self.count = 0
        self._scope = scope

    def add(self, skipped: Iterable[Skip]) -> None:
        """Counts all of the skips or, if it raises, none."""
        skipped = list(skipped)
        for count, skip in enumerate(skipped, self.count + 1):
            if count > skip.limit:
                raise DataError(
                    f"{skip.where}: {skip.why}. That makes {count} bad records in {self._scope}, past "
                    f"skip_errors(limit={skip.limit}).\nFix the records that the log names, or raise the limit."
                )
        for skip in skipped:
            report(f"Skipped {skip.where}: {skip.why}.")
        self.count += len(skipped)


def is_records_fault(error: Exception) -> bool:
    """Whether the error would recur on every machine. Only then does skipping keep all ranks in step."""
    if isinstance(error, MemoryError | ImportError):
        return False
    if not isinstance(error, OSError):
        return True
    if error.errno is not None:
        return error.errno in NO_SUCH_FILE
    frame, _ = list(traceback.walk_tb(error.__traceback__))[-1]
    modules = (type(error).__module__, frame.f_globals.get("__name__", ""))
    return isinstance(error, FileNotFoundError) or any(name.partition(".")[0] in _PARSERS for name in modules)


def result_or_fault(read: Callable[[], T], context: TaskContext) -> T | Exception:
    """What `read` returns, or its exception if a record is at fault. I/O errors are retried, and then raised."""
    pauses, skipped = iter(_BACKOFF), len(context.skipped)
    while True:
        try:
            return read()
        except Exception as error:
            if is_records_fault(error):
                return error
            if not isinstance(error, OSError) or (pause := next(pauses, None)) is None:
                raise
        del context.skipped[skipped:]
        context.workspace.beat()
        time.sleep(pause)


def summary(error: Exception, where: str) -> str:
    line = str(error).partition("\n")[0].removeprefix(f"{where}: ").rstrip(".")[:300]
    return printable(line if isinstance(error, DataError) else f"{type(error).__name__}: {line}")
