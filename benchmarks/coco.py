"""What a COCO file costs the rank that builds its listing, each further rank, and `json.load`. Linux only.

    python benchmarks/coco.py [--images 118287]

The file is made up, with the counts and about the size of instances_train2017.json. Each figure is of a fresh process.
"""

import argparse
import json
import multiprocessing
import os
import random
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil

import feedline as fl

BOXES_AN_IMAGE = 7.27
TIMEOUT = 600


def write_coco(path: Path, images: int) -> None:
    rng = random.Random(0)
    polygon = json.dumps([[round(rng.uniform(0, 640), 2) for _ in range(54)]])
    listed = [{"id": n, "file_name": f"{n:012}.jpg", "width": 640, "height": 480} for n in range(images)]
    categories = [{"id": n, "name": f"class {n}"} for n in range(1, 91)]
    with path.open("w") as file:
        file.write(f'{{"images": {json.dumps(listed)}, "categories": {json.dumps(categories)}, "annotations": [')
        for n in range(int(images * BOXES_AN_IMAGE)):
            box = [round(rng.uniform(1, 300), 2) for _ in range(4)]
            file.write(
                f'{"," * bool(n)}{{"segmentation": {polygon}, "area": 702.1, "iscrowd": 0, "bbox": {box}, '
                f'"image_id": {rng.randrange(images)}, "category_id": {rng.randint(1, 90)}, "id": {n}}}'
            )
        file.write("]}")


def measure(name: str, path: Path) -> str:
    coco = fl.coco  # Imports it.
    before, start = psutil.Process().memory_full_info().uss, time.process_time()
    data = json.loads(path.read_bytes()) if name == "json.load" else coco(path)
    seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    if isinstance(data, fl.Dataset):
        for start in range(0, len(data), 256):
            data.source.read(np.arange(start, min(start + 256, len(data))))
    held = psutil.Process().memory_full_info().uss - before
    return f"{name:13} {seconds:7.3f} s of CPU, a peak of {peak / 1e6:,.0f} MB, then holds {held / 1e6:,.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--images", type=int, default=118_287)
    parser.add_argument("--no-json", action="store_true", help="leave out json.load, which needs 4 GB")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["FEEDLINE_CACHE"] = os.path.join(folder, "cache")
        write_coco(path := Path(folder, "instances.json"), args.images)
        print(f"{args.images:,} images in {path.stat().st_size / 1e6:.0f} MB")
        for name in ("first rank", "further rank", "json.load")[: 3 - args.no_json]:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                print(process.submit(measure, name, path).result(TIMEOUT))


if __name__ == "__main__":
    main()
