"""The `feedline` logger. What every rank would say, only the first says; what one rank alone knows, that one says."""

import logging
import os
import sys
import warnings

_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID", "LOCAL_RANK")

_logger = logging.getLogger("feedline")


def is_first_rank() -> bool:
    return _rank() == 0


def announce(message: str) -> None:
    """Logs something that holds for the whole job. The other ranks say it only at DEBUG."""
    report(message, logging.WARNING if is_first_rank() else logging.DEBUG)


def report(message: str, level: int = logging.WARNING) -> None:
    """Logs something that befell this rank alone."""
    _logger.log(level, "%s%s", f"Rank {rank}: " if (rank := _rank()) else "", message)


def caution(message: str, category: type[Warning] = UserWarning, stacklevel: int = 1) -> None:
    """Warns of how the program uses feedline, which is the same on every rank."""
    if is_first_rank():
        warnings.warn(message, category, stacklevel + 1)
    else:
        report(message, logging.DEBUG)


def _rank() -> int:
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return int(distributed.get_rank())
    text = next((os.environ[name] for name in _RANK_VARIABLES if name in os.environ), "").strip()
    return int(text) if text.isdecimal() else 0
