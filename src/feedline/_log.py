"""The `feedline` logger. What every rank would say, only the first says; what one rank alone knows, that one says."""

import inspect
import logging
import warnings
from traceback import walk_stack

from feedline._ranks import global_rank

_logger = logging.getLogger("feedline")


def is_first_rank() -> bool:
    return global_rank() == 0


def announce(message: str) -> None:
    """Logs something that holds for the whole job. The other ranks say it only at DEBUG."""
    _log(message, logging.WARNING if is_first_rank() else logging.DEBUG)


def report(message: str, level: int = logging.WARNING) -> None:
    """Logs something that happened to this rank alone."""
    _log(message, level)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warns of how the program uses feedline, which is the same on every rank. It points at the line that called in."""
    if not is_first_rank():
        _log(message, logging.DEBUG)
        return
    modules = [frame.f_globals.get("__name__", "") for frame, _ in walk_stack(inspect.currentframe())]
    outermost = max(level for level, module in enumerate(modules, 1) if module.partition(".")[0] == "feedline")
    warnings.warn(message, category, outermost + 1)


def _log(message: str, level: int) -> None:
    """The record has the file and line of the code that called into this module."""
    _logger.log(level, "%s%s", f"Rank {rank}: " if (rank := global_rank()) else "", message, stacklevel=3)
