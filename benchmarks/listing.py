"""What a long file list costs the rank that builds its listing, and each further rank. Linux only.

    python benchmarks/listing.py [--lines 10000000] [--reads 2000000]

Each rank is a fresh process, and its memory is counted from after its imports. Private memory is every page that no
other process maps. The first rank stays alive while the second is measured, as it would in a job.
"""

import argparse
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from feedline._sources.file_list import FileList

TARGET_MB = 30
BATCH = 256
TIMEOUT = 600

_held: list[FileList] = []  # Keeps a rank's listing mapped after its measurement returns.


class Cost(NamedTuple):
    open_seconds: float
    read_microseconds: float
    private_mb: float
    peak_mb: float


def write_list(path: Path, lines: int) -> None:
    with path.open("w") as file:
        file.writelines(f"train/n{i % 1000:08}/n{i % 1000:08}_{i}.JPEG {i % 1000}\n" for i in range(lines))


def run_rank(path: Path, reads: int, seed: int) -> Cost:
    rng = np.random.default_rng(seed)
    before = psutil.Process().memory_full_info().uss
    start = time.perf_counter()
    source = FileList(path)
    opened = time.perf_counter()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    for _ in range(reads // BATCH):
        ids = rng.integers(len(source), size=BATCH)
        if not np.array_equal(source.read(ids).columns["label"], ids % 1000):
            raise RuntimeError("The listing gave wrong labels.")
    read = time.perf_counter()
    _held.append(source)
    private = psutil.Process().memory_full_info().uss - before
    return Cost(opened - start, (read - opened) / reads * 1e6, private / 1e6, peak / 1e6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--lines", type=int, default=10_000_000)
    parser.add_argument("--reads", type=int, default=2_000_000, help="shuffled records that each rank reads")
    args = parser.parse_args()

    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["FEEDLINE_CACHE"] = os.path.join(folder, "cache")
        path = Path(folder, "list.txt")
        write_list(path, args.lines)
        with ProcessPoolExecutor(1, spawn) as first_rank, ProcessPoolExecutor(1, spawn) as further_rank:
            first = first_rank.submit(run_rank, path, args.reads, 0).result(TIMEOUT)
            further = further_rank.submit(run_rank, path, args.reads, 1).result(TIMEOUT)
        listing_mb = sum(file.stat().st_size for file in Path(folder).rglob("*.arrays")) / 1e6
        print(f"{args.lines:,} lines: a list of {path.stat().st_size / 1e6:.0f} MB, a listing of {listing_mb:.0f} MB")

    print(f"first rank    builds in {first.open_seconds:.2f} s, with a peak of {first.peak_mb:.0f} MB, imports and all")
    print(f"further rank  opens in {further.open_seconds * 1e3:.1f} ms, {further.read_microseconds:.2f} µs a record")
    print(f"              {further.private_mb:.1f} MB private after {args.reads:,} reads (target: under {TARGET_MB})")
    sys.exit(further.private_mb >= TARGET_MB)


if __name__ == "__main__":
    main()
