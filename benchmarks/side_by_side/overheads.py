"""What feedline costs the training process: its share of the GIL, and its import."""

import hashlib
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from operator import itemgetter

from . import CORES, image_loaders
from .photos import Photos
from .rounds import DEADLINE, Contender

BUSY = 0.02
IMPORTS = {"`import feedline`": "import feedline", "To first use of `feedline.Loader`": "from feedline import Loader"}


def _steps(wait: Callable[[], object]) -> Iterator[tuple[int, float]]:
    """Turns of a Python loop in each step, and the time they took. The wait between steps is not timed."""
    while True:
        wait()
        turns, start = 0, time.perf_counter()
        while (spent := time.perf_counter() - start) < BUSY:
            for _ in range(1000):
                turns += 1
        yield turns, spent


def training_threads(photos: Photos) -> list[Contender]:
    def beside_decoding() -> Iterator[tuple[int, float]]:
        # A batch takes longer to make than a step lasts, so the workers never rest.
        return _steps(image_loaders.feedline(replace(photos, batch=64 * CORES), "random").__next__)

    def beside_hashing() -> Iterator[tuple[int, float]]:
        for _ in range(CORES):  # One call that outlasts the run, without the GIL.
            threading.Thread(target=hashlib.pbkdf2_hmac, args=("sha256", b"", b"", 2**31 - 1), daemon=True).start()
        return _steps(lambda: time.sleep(3 * BUSY))  # The scheduler favours a thread that waits, so both do.

    kinds = {"Beside feedline": beside_decoding, "Beside threads that never take the GIL": beside_hashing}
    return [
        Contender(name, steps, lambda steps: next(steps) and "", itemgetter(0), itemgetter(1))
        for name, steps in kinds.items()
    ]


def import_times(rounds: int) -> dict[str, list[list[float]]]:
    """Wall and CPU milliseconds in fresh interpreters that have NumPy. An untimed first run compiles the bytecode."""

    def once(statement: str) -> list[float]:
        clocks = "numpy.array([time.perf_counter(), time.process_time()])"
        program = f"import numpy, time; start = {clocks}; {statement}; print(*1000 * ({clocks} - start))"
        run = subprocess.run([sys.executable, "-Ic", program], stdout=subprocess.PIPE, check=True, timeout=DEADLINE)
        return [float(word) for word in run.stdout.split()]

    runs = [[once(statement) for statement in IMPORTS.values()] for _ in range(rounds + 1)][1:]
    return {name: [run[place] for run in runs] for place, name in enumerate(IMPORTS)}
