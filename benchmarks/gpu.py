"""JPEG files to normalised float32 crops of 224 on a GPU: drained flat out, and feeding a ResNet-50.

    python benchmarks/gpu.py path/to/list.txt
    taskset -c 0-3 python benchmarks/gpu.py path/to/list.txt   # as a rank with 4 cores

Contenders are timed and checked as in `make bench`. It needs torchvision.
"""

import argparse
import itertools
import tempfile
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from side_by_side import CORES, photos, report
from side_by_side.image_loaders import Batches, endless_order
from side_by_side.photos import SIDE, Photos
from side_by_side.rounds import DEADLINE, Contender, race

import feedline as fl
from feedline.vision import IMAGENET, Decode

BATCH = 256


def feedline(data: Photos) -> Batches:
    from feedline.torch import Loader

    decode = Decode(SIDE, crop="random", flip=True, normalize=IMAGENET)
    batches = fl.file_list(data.listing).shuffle().map(decode).repeat().batch(data.batch)
    for batch in Loader(batches, device="cuda", steps=10**9):
        yield batch["image"], batch["label"]


def _data_loader(data: Photos, load: Callable, **options):
    import torch

    class Images(torch.utils.data.Dataset):
        def __getitem__(self, label: int) -> tuple:
            return load(str(data.paths[label])), label

    return torch.utils.data.DataLoader(Images(), data.batch, sampler=endless_order(data), timeout=DEADLINE, **options)


def _crop_and_normalise() -> tuple[Callable, Callable]:
    import torch
    from torchvision.transforms import v2

    crop = v2.Compose([v2.RandomResizedCrop(SIDE), v2.RandomHorizontalFlip()])
    return crop, v2.Compose([v2.ToDtype(torch.float32, scale=True), v2.Normalize(*IMAGENET, inplace=True)])


def torchvision_on_the_cpu(data: Photos) -> Batches:
    """As feedline does, it sends pinned uint8 pixels and normalises on the GPU."""
    from torchvision.io import decode_image

    crop, normalise = _crop_and_normalise()
    loader = _data_loader(data, lambda path: crop(decode_image(path, mode="RGB")), num_workers=CORES, pin_memory=True)
    for images, labels in loader:
        yield normalise(images.to("cuda", non_blocking=True)), labels.to("cuda", non_blocking=True)


def torchvision_with_nvjpeg(data: Photos) -> Batches:
    """Workers only read the files. Each batch is decoded on the GPU in one call, as torchvision advises."""
    import torch
    from torchvision.io import decode_jpeg, read_file

    def join(records: list) -> tuple:  # One tensor, since each that leaves a worker costs a shared-memory file.
        files, labels = zip(*records, strict=True)
        return torch.cat(files), [len(file) for file in files], torch.tensor(labels)

    crop, normalise = _crop_and_normalise()
    for files, sizes, labels in _data_loader(data, read_file, num_workers=2, collate_fn=join):
        images = decode_jpeg(list(files.split(sizes)), mode="RGB", device="cuda")
        yield normalise(torch.stack([crop(image) for image in images])), labels.to("cuda", non_blocking=True)


def no_loading(data: Photos) -> Batches:
    """The limit: a few batches that stay on the GPU."""
    batches = feedline(data)
    kept = list(itertools.islice(batches, 2))
    batches.close()
    return itertools.cycle(kept)


def training(batches: Callable[[], Batches]) -> Batches:
    """Passes each batch on after a step of SGD on it, in bfloat16 and channels-last."""
    import torch
    import torchvision

    torch.backends.cudnn.benchmark = True
    model = torchvision.models.resnet50(num_classes=photos.MOST).to("cuda", memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    last_step = torch.cuda.Event()
    for images, labels in batches():
        with torch.autocast("cuda", torch.bfloat16):
            loss = torch.nn.functional.cross_entropy(model(images.to(memory_format=torch.channels_last)), labels)
        last_step.synchronize()  # Keeps the clock within one step of the GPU, without leaving it idle.
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        last_step.record()
        yield images, labels


def compare(title: str, data: Photos, loaders: dict[str, Callable[[], Batches]], rounds: int, seconds: float) -> str:
    def check(batches: Batches) -> str:
        return photos.check(data, "random", ((images.cpu(), labels.cpu()) for images, labels in batches))

    contenders = [Contender(name, batches, check, lambda _: data.batch) for name, batches in loaders.items()]
    results = {name: asdict(result) for name, result in race(contenders, rounds, seconds).items()}
    return report.race({"title": title, "data": str(data), "unit": "images", "results": results})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="a list of `name label` lines, or a folder of JPEGs")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2, help="the shortest round")
    arguments = parser.parse_args()

    print(f"{report.machine()['hardware']}. Median (least to most) of the rounds.\n")
    with tempfile.TemporaryDirectory() as folder:
        data = replace(photos.given(arguments.data, Path(folder)), batch=BATCH)
        loaders = {
            "feedline": partial(feedline, data),
            "DataLoader, torchvision on the CPU": partial(torchvision_on_the_cpu, data),
            "DataLoader, torchvision with nvJPEG": partial(torchvision_with_nvjpeg, data),
        }
        print(compare("Delivered to the GPU", data, loaders, arguments.rounds, arguments.seconds), flush=True)
        loaders["Limit: no loading"] = partial(no_loading, data)
        trained = {name: partial(training, batches) for name, batches in loaders.items()}
        print(compare("Training a ResNet-50", data, trained, arguments.rounds, arguments.seconds))


if __name__ == "__main__":
    main()
