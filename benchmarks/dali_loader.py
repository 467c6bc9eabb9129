"""`feedline.dali.Loader` against DALI with its own file reader: JPEG files to normalised float32 CHW crops of 224.

    python benchmarks/dali_loader.py path/to/list.txt

Both decode on the CPU, on the same cores, and are timed and checked as in `make bench`.
"""

import argparse
import tempfile
from dataclasses import asdict
from functools import partial
from pathlib import Path

from side_by_side import CORES, image_loaders, photos, report
from side_by_side.rounds import Contender, race

import feedline as fl
from feedline.vision import IMAGENET, Decode


def loader_batches(data: photos.Photos, crop: str) -> image_loaders.Batches:
    from feedline.dali import Loader

    decode = Decode(photos.SIDE, crop=crop, flip=crop == "random", normalize=IMAGENET)
    batches = fl.file_list(data.listing).shuffle().map(decode).repeat().batch(data.batch)
    with Loader(batches, device="cpu", workers=CORES, steps=10**9) as loader:
        for batch in loader:
            yield batch["image"], batch["label"]


def compare(data: photos.Photos, crop: str, rounds: int, seconds: float) -> str:
    contenders = [
        Contender(name, partial(loader, data, crop), partial(photos.check, data, crop), lambda _: data.batch)
        for name, loader in {"feedline.dali.Loader": loader_batches, "DALI": image_loaders.dali}.items()
    ]
    results = {name: asdict(result) for name, result in race(contenders, rounds, seconds).items()}
    return report.race({"title": f'crop="{crop}"', "data": str(data), "unit": "images", "results": results})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="a list of `name label` lines, or a folder of JPEGs")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=3, help="the shortest round")
    arguments = parser.parse_args()

    print(f"{report.machine()['hardware']}. Median (least to most) of the rounds.\n")
    with tempfile.TemporaryDirectory() as folder:
        data = photos.given(arguments.data, Path(folder))
        for crop in ("random", "center"):
            print(compare(data, crop, arguments.rounds, arguments.seconds), flush=True)


if __name__ == "__main__":
    main()
