"""The CPU time of an epoch, over all processes, for loaders that stay open and work ahead."""

import time
from collections.abc import Callable
from typing import TypeVar

import psutil

T = TypeVar("T")


def measured(epoch: Callable[[], T]) -> tuple[float, T]:
    """Its seconds and its result. Work on the next epoch counts, as that on this one did in the call before."""
    start = _when_idle()
    result = epoch()
    return _when_idle() - start, result


def _when_idle() -> float:
    now = _cpu_seconds()
    for _ in range(100):
        time.sleep(0.3)
        before, now = now, _cpu_seconds()
        if now - before < 0.02:
            return now
    raise TimeoutError("The loader is still working after 30 seconds.")


def _cpu_seconds() -> float:
    ours = psutil.Process()
    return sum(sum(each.cpu_times()[:4]) for each in [ours, *ours.children(recursive=True)])
