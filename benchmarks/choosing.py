"""What it costs to get the first batch's plan after balance(), split(), sample() and concat(). Linux only.

    python benchmarks/choosing.py [--lines 1000000 10000000] [--classes 1000]

The data is a file list whose images do not exist, followed by a random Decode. Each figure is from a fresh process:
"cold" finds only the list's index in the cache folder, and "warm" is any other rank or a later run. Seconds are CPU
time after the imports. The peak is the whole process's, and counts the pages of mapped files that it has touched.
"""

import argparse
import multiprocessing
import os
import resource
import shutil
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

import feedline as fl
from feedline._pipeline.pipeline import program_of
from feedline.vision import Decode

BATCH = 1024
PLANNED_BATCHES = 200
TIMEOUT = 600

CASES: dict[str, Callable[[fl.Dataset], fl.Dataset]] = {
    "index the list, shuffle()": lambda data: data.shuffle(),
    'balance("label")': lambda data: data.balance("label"),
    'split(0.1, stratify="label")': lambda data: data.split(0.1, stratify="label")[0].shuffle(),
    "split(0.1)": lambda data: data.split(0.1)[0].shuffle(),
    'sample("label")': lambda data: data.sample("label"),
    "sample(array)": lambda data: data.sample(np.linspace(0, 1, len(data))),
    "split(stratify=), balance()": lambda data: data.split(0.1, stratify="label")[0].balance(),
    "concat of halves, balance()": lambda data: fl.concat([data[::2], data[1::2]]).balance(),
}


class Cost(NamedTuple):
    seconds: float
    peak_mb: float
    microseconds_a_record: float


def write_list(path: Path, lines: int, classes: int) -> None:
    """Class sizes have a long tail, and the classes are interleaved."""
    labels = (np.random.default_rng(0).random(lines) ** 3 * classes).astype(int).tolist()
    with path.open("w") as file:
        file.writelines(f"train/n{label:08}/n{label:08}_{n}.JPEG {label}\n" for n, label in enumerate(labels))


def cpu_seconds() -> float:
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def peak_mb() -> float:
    """Unlike `ru_maxrss`, this does not start at the parent's peak."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1000


def run_rank(path: Path, case: str) -> Cost:
    file_list, decode, start = fl.file_list, Decode(224, crop="random", flip=True), cpu_seconds()
    schedule = program_of(CASES[case](file_list(path).map(decode)).batch(BATCH)).schedule()
    batches = schedule.batches(schedule.at(0))
    next(batches)
    ready, peak = cpu_seconds(), peak_mb()
    records = sum(len(next(batches).picks) for _ in range(PLANNED_BATCHES))
    return Cost(ready - start, peak, (cpu_seconds() - ready) / records * 1e6)


def in_fresh_process(path: Path, case: str) -> Cost:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(run_rank, path, case).result(TIMEOUT)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--lines", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--classes", type=int, default=1000)
    args = parser.parse_args()

    for lines in args.lines:
        print(f"{f'{lines:,} lines':32}  cold s  cold MB  warm s  warm MB  stored MB  µs a record")
        with tempfile.TemporaryDirectory() as folder:
            os.environ["FEEDLINE_CACHE"] = str(cache := Path(folder, "cache"))
            write_list(path := Path(folder, "list.txt"), lines, args.classes)
            for case in CASES:
                cold, warm = in_fresh_process(path, case), in_fresh_process(path, case)
                built = [each for each in cache.iterdir() if each.name != "listings"]
                stored = sum(file.stat().st_size for each in built for file in each.rglob("*")) / 1e6
                print(
                    f"{case:32}{cold.seconds:8.2f}{cold.peak_mb:9.0f}{warm.seconds:8.2f}{warm.peak_mb:9.0f}"
                    f"{stored:11.0f}{warm.microseconds_a_record:13.2f}",
                    flush=True,
                )
                for each in built:
                    shutil.rmtree(each)


if __name__ == "__main__":
    main()
