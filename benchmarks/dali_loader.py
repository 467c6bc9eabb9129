"""`feedline.dali.Loader` against DALI with its own file reader: JPEG files to normalised float32 CHW crops of 224.

    python benchmarks/dali_loader.py path/to/list.txt

Both decode on the CPU, on the same cores. Their rounds alternate, so a noisy machine slows both. The ratio is
feedline's figure over DALI's.
"""

import argparse
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from images import SIDE, NextBatch, dali_batches, one_round, spread, wait_until_idle

import feedline as fl
from feedline.dali import Loader
from feedline.vision import IMAGENET, Decode


@contextmanager
def loader_batches(listing: Path, crop: str, batch: int, threads: int) -> Iterator[NextBatch]:
    decode = Decode(SIDE, crop=crop, flip=crop == "random", normalize=IMAGENET)
    data = fl.file_list(listing).shuffle().map(decode).repeat().batch(batch)
    with Loader(data, device="cpu", workers=threads, steps=10**9) as loader:
        batches = iter(loader)
        yield lambda: next(batches)["image"]


def compare(listing: Path, crop: str, batch: int, threads: int, rounds: int, steps: int) -> None:
    with loader_batches(listing, crop, batch, threads) as loader, dali_batches(listing, crop, batch, threads) as reader:
        wait_until_idle()
        measured = np.array([[one_round(each, batch, steps) for each in (loader, reader)] for _ in range(rounds)])
    ours, theirs = measured.swapaxes(0, 1)
    for name, rows, digits in (("feedline", ours, 0), ("DALI", theirs, 0), ("ratio", ours / theirs, 2)):
        print(f"{crop:8}{name:10}{spread(tuple(rows[:, 0]), digits):26}{spread(tuple(rows[:, 1]), 2)}", flush=True)


def main() -> None:
    cores = len(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="a list of `name label` lines, or a folder that holds list.txt")
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--threads", type=int, default=cores)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=32, help="batches timed in each round")
    arguments = parser.parse_args()
    listing = (arguments.data / "list.txt" if arguments.data.is_dir() else arguments.data).absolute()

    print(f"{arguments.threads} threads on {cores} cores; median (least to most) of the rounds")
    print(f"{'crop':8}{'loader':10}{'images a second':26}CPU ms an image")
    for crop in ("random", "center"):
        compare(listing, crop, arguments.batch, arguments.threads, arguments.rounds, arguments.steps)


if __name__ == "__main__":
    main()
