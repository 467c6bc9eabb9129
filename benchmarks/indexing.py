"""How fast JSONL is indexed, and that time is linear and memory flat at ten times the size. Linux only.

    python benchmarks/indexing.py corpus.jsonl [--megabytes 200]

The corpus is repeated to each size. Times are CPU seconds of all threads, in a fresh process that has its imports
done, with the file in the page cache. Private memory is the peak of anonymous memory above that at the start.
"""

import argparse
import multiprocessing
import os
import re
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

import feedline as fl

TARGET_MB_PER_SECOND = 500
BATCH = 64
READS = 500
TIMEOUT = 600


class Cost(NamedTuple):
    records: int
    index_seconds: float
    private_mb: float
    reopen_seconds: float
    in_order_per_second: float
    shuffled_per_second: float


def private_mb() -> float:
    return int(re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1e3


def read_rate(source: fl.Source, batches: np.ndarray) -> float:
    start = time.process_time()
    for ids in batches:
        source.read(ids)
    return batches.size / (time.process_time() - start)


def measure(path: Path, warm_up: Path) -> Cost:
    fl.jsonl(warm_up)[0]
    samples, done = [private_mb()], threading.Event()

    def watch() -> None:
        while not done.wait(0.02):
            samples.append(private_mb())

    threading.Thread(target=watch, daemon=True).start()
    start = time.process_time()
    records = len(fl.jsonl(path))
    indexed = time.process_time()
    done.set()
    len(source := fl.jsonl(path).source)
    reopened = time.process_time()
    in_order = read_rate(source, np.arange(READS * BATCH).reshape(READS, BATCH) % records)
    shuffled = read_rate(source, np.random.default_rng(0).integers(records, size=(READS, BATCH)))
    return Cost(records, indexed - start, max(samples) - samples[0], reopened - indexed, in_order, shuffled)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--megabytes", type=int, default=200, help="the smaller size")
    args = parser.parse_args()
    sample = args.corpus.read_bytes().rstrip(b"\n") + b"\n"

    rates = []
    print("      MB     records  MB/s a core  private MB  reopen ms  in order /s  shuffled /s")
    for megabytes in (args.megabytes, 10 * args.megabytes):
        with tempfile.TemporaryDirectory() as folder:
            os.environ["FEEDLINE_CACHE"] = os.path.join(folder, "cache")
            path = Path(folder, "corpus.jsonl")
            with path.open("wb") as file:
                file.writelines([sample] * max(round(megabytes * 1e6 / len(sample)), 1))
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as rank:
                cost = rank.submit(measure, path, args.corpus).result(TIMEOUT)
            size = path.stat().st_size / 1e6
        rates.append(size / cost.index_seconds)
        print(
            f"{size:8,.0f} {cost.records:11,} {rates[-1]:12,.0f} {cost.private_mb:11.1f} "
            f"{cost.reopen_seconds * 1e3:10.1f} {cost.in_order_per_second:12,.0f} {cost.shuffled_per_second:12,.0f}"
        )
    print(f"target: {TARGET_MB_PER_SECOND} MB/s a core")
    sys.exit(min(rates) < TARGET_MB_PER_SECOND)


if __name__ == "__main__":
    main()
