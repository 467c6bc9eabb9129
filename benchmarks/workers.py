"""feedline's worker processes against torch's `DataLoader`, on the same Python function and worker count.

    python benchmarks/workers.py path/to/list.txt

Both take the same map-style dataset, keep their workers across epochs and deliver tensors. Rounds alternate, and each
times a whole epoch. The batches that feedline made ahead while idle between epochs are not counted for it.
"""

import argparse
import math
import os
import random
import statistics
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader

import feedline as fl
from feedline.torch import Loader

SIDE = 224
MEAN, STD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)[..., None, None] * 255


class Photos:
    """The usual ImageNet training transform, in Pillow."""

    def __init__(self, listing: Path, size: int) -> None:
        rows = [line.rsplit(maxsplit=1) for line in listing.read_text().splitlines()]
        self.rows = [(str(listing.parent / name), int(label)) for name, label in rows]
        self.size = size

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        path, label = self.rows[index % len(self.rows)]
        with Image.open(path) as file:
            image = file.convert("RGB")
        scale = math.sqrt(random.uniform(0.08, 1))
        width, height = image.width * scale, image.height * scale
        left, top = random.uniform(0, image.width - width), random.uniform(0, image.height - height)
        image = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, (left, top, left + width, top + height))
        pixels = np.asarray(image).transpose(2, 0, 1).astype(np.float32, order="C")
        pixels -= MEAN
        pixels /= STD
        return pixels, label


class Constant:
    """Costs nothing, so all the time goes into moving batches."""

    def __init__(self, size: int) -> None:
        self.pixels = np.ones((3, SIDE, SIDE), np.float32)
        self.size = size

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        return self.pixels, index


def records_a_second(loader, size: int) -> float:
    start, seen = time.perf_counter(), 0
    for images, labels in loader:
        seen += len(labels)
        images[:, 0, 0, 0].sum()
    seconds = time.perf_counter() - start
    if (seen, images.shape[1:], images.dtype) != (size, (3, SIDE, SIDE), torch.float32):
        raise SystemExit(f"Not the expected work: {seen} records of {images.dtype} {images.shape}.")
    time.sleep(2)  # Lets prefetching finish, so that one loader's work is not billed to the other.
    return size / seconds


def compare(name: str, dataset, batch: int, workers: int, rounds: int) -> None:
    theirs = DataLoader(dataset, batch, shuffle=True, num_workers=workers, persistent_workers=True)
    with Loader(fl.sequence(dataset).shuffle().batch(batch), workers=workers, prefetch=2 * workers) as ours:
        rates = [[records_a_second(loader, len(dataset)) for loader in (theirs, ours)] for _ in range(rounds + 1)][1:]
    head_start = 1 - 2 * workers * batch / len(dataset)
    ratios = [ours * head_start / theirs for theirs, ours in rates]
    theirs, ours = map(statistics.median, zip(*rates, strict=True))
    print(
        f"{name:10}{ours * head_start:10.0f}{theirs:12.0f}"
        f"{statistics.median(ratios):8.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("listing", type=Path, help="a list of `name label` lines")
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--workers", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    options = arguments.batch, arguments.workers, arguments.rounds
    torch.set_num_threads(1)
    print(f"records a second on {arguments.workers} workers\n{'function':10}{'feedline':>10}{'DataLoader':>12}   ratio")
    compare("Pillow", Photos(arguments.listing, 32 * arguments.batch), *options)
    compare("trivial", Constant(128 * arguments.batch), *options)


if __name__ == "__main__":
    main()
