"""feedline against DALI's CPU pipeline: JPEG files to normalised float32 CHW crops of 224.

    python benchmarks/images.py path/to/list.txt

Both read the same `name label` list on the same cores. Their rounds alternate, so a noisy machine slows both.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

import feedline as fl
from feedline.vision import IMAGENET, Decode, backend

SIDE = 224
NextBatch = Callable[[], Any]


@contextmanager
def feedline_batches(listing: Path, crop: str, batch: int, threads: int) -> Iterator[NextBatch]:
    decode = Decode(SIDE, crop=crop, flip=crop == "random", normalize=IMAGENET)
    data = fl.file_list(listing).shuffle().map(decode).repeat().batch(batch)
    with fl.Loader(data, workers=threads, steps=10**9) as loader:
        batches = iter(loader)
        yield lambda: next(batches)["image"]


@contextmanager
def dali_batches(listing: Path, crop: str, batch: int, threads: int) -> Iterator[NextBatch]:
    from nvidia.dali import fn, pipeline_def, types

    @pipeline_def(batch_size=batch, num_threads=threads, device_id=None, seed=0)
    def graph() -> Any:
        encoded, labels = fn.readers.file(file_root=str(listing.parent), file_list=str(listing), random_shuffle=True)
        if crop == "random":
            images = fn.decoders.image_random_crop(encoded, random_area=[0.08, 1.0], num_attempts=10)
            images = fn.resize(images, size=[SIDE, SIDE], interp_type=types.INTERP_LINEAR, antialias=True)
        else:
            images = fn.decoders.image(encoded)
            images = fn.resize(images, resize_shorter=SIDE, interp_type=types.INTERP_LINEAR, antialias=True)
        mean, std = (np.multiply(part, 255).tolist() for part in IMAGENET)
        mirror = fn.random.coin_flip() if crop == "random" else 0
        return fn.crop_mirror_normalize(images, crop=[SIDE, SIDE], mean=mean, std=std, mirror=mirror), labels

    pipeline = graph()
    pipeline.build()
    yield lambda: pipeline.run()[0].as_tensor()


def wait_until_idle() -> None:
    """Lets prefetching finish, so that one loader's work is not billed to the other."""
    while True:
        before = time.process_time()
        time.sleep(0.05)
        if time.process_time() - before < 0.005:
            return


def one_round(next_batch: NextBatch, batch: int, steps: int) -> tuple[float, float]:
    """Images a second, and CPU milliseconds an image, once the batches that were made while idle are used up."""
    for _ in range(8):
        images = np.asarray(next_batch())
    if (images.shape, images.dtype) != ((batch, 3, SIDE, SIDE), np.float32) or not 0.5 < images.std() < 2:
        raise SystemExit(f"Not the expected work: {images.dtype} {images.shape}, deviation {images.std():.2f}.")
    del images
    for _ in range(4):  # The check gave the workers a head start again.
        next_batch()
    wall, cpu = time.perf_counter(), time.process_time()
    for _ in range(steps):
        next_batch()
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    wait_until_idle()
    return steps * batch / wall, cpu * 1000 / (steps * batch)


def spread(values: tuple[float, ...], digits: int) -> str:
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def compare(listing: Path, crop: str, batch: int, threads: int, rounds: int, steps: int) -> None:
    contenders = {"feedline": feedline_batches, "DALI": dali_batches}
    results: dict[str, list[tuple[float, float]]] = {name: [] for name in contenders}
    with ExitStack() as stack:
        loaders = {name: stack.enter_context(make(listing, crop, batch, threads)) for name, make in contenders.items()}
        wait_until_idle()
        for _ in range(rounds):
            for name, next_batch in loaders.items():
                results[name].append(one_round(next_batch, batch, steps))

    ours, theirs = np.array(results["feedline"]), np.array(results["DALI"])
    rows = {**results, "ratio": np.column_stack([ours[:, 0] / theirs[:, 0], theirs[:, 1] / ours[:, 1]]).tolist()}
    for name, measured in rows.items():
        rates, costs = zip(*measured, strict=True)
        print(f"{crop:8}{name:10}{spread(rates, 2 if name == 'ratio' else 0):26}{spread(costs, 2)}", flush=True)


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

    print(f"{arguments.threads} threads on {cores} cores, back end {backend()}; median (least to most) of the rounds")
    print(f"{'crop':8}{'loader':10}{'images a second':26}CPU ms an image")
    for crop in ("random", "center"):
        compare(listing, crop, arguments.batch, arguments.threads, arguments.rounds, arguments.steps)


if __name__ == "__main__":
    main()
