"""Collecting what the library warns of, so that a command can put it in its report."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_SOURCES = Path(__file__).parents[1] / "_sources"


@contextmanager
def heard() -> Iterator[list[str]]:
    """A list that gets Python's warnings, and what the sources log of the data. Progress and retries are still logged.

    The innermost of several takes them.
    """
    said, logger = list[str](), logging.getLogger("feedline")

    def passes(record: logging.LogRecord) -> bool:
        if is_of_data := record.levelno >= logging.WARNING and Path(record.pathname).is_relative_to(_SOURCES):
            said.append(record.getMessage())
        return not is_of_data

    logger.filters.insert(0, passes)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *where: said.append(str(message))
            yield said
    finally:
        logger.removeFilter(passes)
