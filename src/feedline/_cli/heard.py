"""Collecting what the library warns of, so that a command can put it in its report."""

import inspect
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from traceback import walk_stack


@contextmanager
def heard() -> Iterator[list[str]]:
    """A list that gets Python's warnings, and what the sources log of the data. Progress and retries are still logged.

    The innermost of several takes them.
    """
    said, logger = list[str](), logging.getLogger("feedline")

    def passes(record: logging.LogRecord) -> bool:
        modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(inspect.currentframe()))
        caller = next(name for name in modules if name not in ("logging", "feedline._log", __name__))
        if is_of_data := record.levelno >= logging.WARNING and caller.startswith("feedline._sources."):
            said.append(record.getMessage())
        return not is_of_data

    logger.filters.insert(0, passes)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *where: said.append(str(message))
            yield said
    finally:
        logger.removeFilter(passes)
