"""Kills worker processes at random moments, and compares every batch with an unbroken run's.

    python benchmarks/soak.py --kills 1000

Exits with 1 if a byte differs, or if memory or file descriptors grow.
"""

import argparse
import contextlib
import random
import threading
import time
import warnings
from collections.abc import Iterable

import numpy as np
import psutil
import xxhash

import feedline as fl

RECORDS, BATCH = 1024, 16
MEMORY_SLACK = 4 << 20
DESCRIPTOR_SLACK = 8  # A sample may fall in the middle of a replacement.


def noisy_image(number: int) -> dict:
    """Draws from a global generator and fills shared memory, so a kill can strike at any stage."""
    return {"id": number, "image": np.random.randint(0, 256, (3, 96, 96), np.uint8), "text": f"{random.random()}"}


def digest(epoch: Iterable[dict]) -> int:
    """One for each batch would add up to megabytes, and look like a leak."""
    running = xxhash.xxh3_128()
    for batch in epoch:
        running.update(batch["id"].tobytes() + batch["image"].tobytes() + "".join(batch["text"]).encode())
    return running.intdigest()


def workers() -> list[psutil.Process]:
    found = []
    for nursery in psutil.Process().children():
        with contextlib.suppress(psutil.NoSuchProcess):
            found += nursery.children()
    return found


def kill_at_random(stop: threading.Event, seed: int) -> None:
    dice = random.Random(seed)
    while not stop.wait(dice.uniform(0, 0.1)):
        with contextlib.suppress(psutil.NoSuchProcess, IndexError):
            dice.choice(workers()).kill()


def footprint() -> tuple[int, int]:
    """Resident bytes and descriptors of the two processes that outlive the workers."""
    lasting = [psutil.Process(), *psutil.Process().children()]
    return sum(process.memory_info().rss for process in lasting), sum(process.num_fds() for process in lasting)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "A worker")

    data = fl.sequence(range(RECORDS)).shuffle().map(noisy_image).batch(BATCH)
    digests, samples, stop, start = [], [], threading.Event(), time.monotonic()
    with fl.Loader(data, workers=arguments.workers, executor="process") as loader:
        killer = threading.Thread(target=kill_at_random, args=(stop, arguments.seed), daemon=True)
        killer.start()
        while loader.stats().restarts < arguments.kills:
            digests.append(digest(loader))
            samples.append(footprint())
        stop.set()
        killer.join(10)
        restarts = loader.stats().restarts
    seconds, left = time.monotonic() - start, psutil.Process().children(recursive=True)

    unbroken = fl.Loader(data, workers=0)
    wrong = sum(digest(unbroken) != found for found in digests)
    quarter = max(1, len(samples) // 4)
    early, late = np.median(samples[:quarter], axis=0), np.median(samples[-quarter:], axis=0)
    print(f"{restarts} workers replaced in {seconds:.0f} s; {wrong} of {len(digests)} epochs differ")
    print(f"first and last quarter: {early[0] / 1e6:.1f} and {late[0] / 1e6:.1f} MB, ", end="")
    print(f"{early[1]:.0f} and {late[1]:.0f} descriptors; {len(left)} processes left")
    if wrong or left or late[0] > early[0] + MEMORY_SLACK or late[1] > early[1] + DESCRIPTOR_SLACK:
        raise SystemExit(1)


if __name__ == "__main__":
    main()
