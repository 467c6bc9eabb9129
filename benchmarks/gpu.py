"""JPEG files to normalised float32 crops of 224 on a GPU: how fast they come, and how long a ResNet-50 waits for them.

    python benchmarks/gpu.py [path/to/list.txt]
    taskset -c 0-3 python benchmarks/gpu.py   # as a rank with 4 cores

Contenders are timed and checked as in `make bench`. It needs torchvision, and includes DALI if that is installed.
Without a GPU it runs small batches on the CPU, which shows only that it works.
"""

import argparse
import itertools
import sys
import tempfile
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from side_by_side import CORES, photos, report
from side_by_side.image_loaders import Batches, endless_order
from side_by_side.photos import MEAN, SIDE, STD, Photos
from side_by_side.rounds import DEADLINE, Contender, Result, apart, race

import feedline as fl
from feedline.vision import IMAGENET, Decode

BATCH = {"cuda": 256, "cpu": 4}
NO_LOADING = "Limit: no loading"


def feedline(data: Photos, device: str, module: str = "feedline.torch") -> Batches:
    decode = Decode(SIDE, crop="random", flip=True, normalize=IMAGENET)
    batches = fl.file_list(data.listing).shuffle().map(decode).repeat().batch(data.batch)
    for batch in import_module(module).Loader(batches, device=device, steps=10**9):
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


def torchvision_in_workers(data: Photos, device: str) -> Batches:
    """As feedline does, it sends pinned uint8 pixels and normalises on the GPU."""
    from torchvision.io import decode_image

    crop, normalise = _crop_and_normalise()
    options = {"num_workers": CORES, "pin_memory": device == "cuda"}
    for images, labels in _data_loader(data, lambda path: crop(decode_image(path, mode="RGB")), **options):
        yield normalise(images.to(device, non_blocking=True)), labels.to(device, non_blocking=True)


def torchvision_on_the_device(data: Photos, device: str) -> Batches:
    """Workers only read the files. Each batch is decoded by nvJPEG in one call, as torchvision advises."""
    import torch
    from torchvision.io import decode_jpeg, read_file

    def join(records: list) -> tuple:  # One tensor, since each that leaves a worker costs a shared-memory file.
        files, labels = zip(*records, strict=True)
        return torch.cat(files), [len(file) for file in files], torch.tensor(labels)

    crop, normalise = _crop_and_normalise()
    for files, sizes, labels in _data_loader(data, read_file, num_workers=2, collate_fn=join):
        images = decode_jpeg(list(files.split(sizes)), mode="RGB", device=device)
        yield normalise(torch.stack([crop(image) for image in images])), labels.to(device, non_blocking=True)


def dali(data: Photos, device: str) -> Batches:
    """DALI's own reader, decoder and iterator."""
    from nvidia.dali import fn, pipeline_def, types
    from nvidia.dali.plugin.pytorch import DALIGenericIterator

    is_gpu = device == "cuda"

    @pipeline_def(batch_size=data.batch, num_threads=CORES, device_id=0 if is_gpu else None, seed=0)
    def graph() -> tuple:
        root, listing = str(data.listing.parent), str(data.listing)
        encoded, labels = fn.readers.file(file_root=root, file_list=listing, shuffle_after_epoch=True)
        images = fn.decoders.image_random_crop(
            encoded, device="mixed" if is_gpu else "cpu", random_area=[0.08, 1.0], num_attempts=10
        )
        images = fn.resize(images, size=[SIDE, SIDE], interp_type=types.INTERP_LINEAR, antialias=True)
        mean, std = MEAN.ravel().tolist(), STD.ravel().tolist()
        images = fn.crop_mirror_normalize(images, mean=mean, std=std, mirror=fn.random.coin_flip())
        return images, labels.gpu() if is_gpu else labels

    for [batch] in DALIGenericIterator(graph(), ["image", "label"]):
        yield batch["image"], batch["label"].flatten().long()


def no_loading(data: Photos, device: str) -> Batches:
    """A few batches that stay on the device."""
    batches = feedline(data, device)
    kept = list(itertools.islice(batches, max(2, 64 // data.batch)))
    batches.close()
    return itertools.cycle(kept)


def training(batches: Callable[[], Batches], device: str) -> Batches:
    """Passes each batch on after a step of SGD on it: channels-last, and on a GPU in 16 bits."""
    import torch
    import torchvision

    torch.backends.cudnn.benchmark = True
    model = torchvision.models.resnet50(num_classes=photos.MOST).to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9)
    last_step = torch.get_device_module(device).Event()
    for images, labels in batches():
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            loss = torch.nn.functional.cross_entropy(model(images.to(memory_format=torch.channels_last)), labels)
        last_step.synchronize()  # Keeps the clock within one step of the GPU, without leaving it idle.
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        last_step.record()
        yield images, labels


def contender(name: str, batches: Callable[[], Batches], data: Photos) -> Contender:
    def check(batches: Batches) -> str:
        return photos.check(data, "random", ((images.cpu(), labels.cpu()) for images, labels in batches))

    return Contender(name, batches, check, lambda _: data.batch)


def _gpu_name() -> str | None:
    import torch

    return torch.cuda.get_device_name() if torch.cuda.is_available() else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, nargs="?", help="a list of `name label` lines, or a folder of JPEGs")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2, help="the shortest round")
    arguments = parser.parse_args()
    if not find_spec("torchvision"):
        sys.exit("This benchmark needs torchvision.")

    gpu = apart(_gpu_name)
    device, timing = "cuda" if gpu else "cpu", (arguments.rounds, arguments.seconds)
    print(f"{gpu or 'No GPU'}, {report.machine()['hardware']}. Median (least to most) of the rounds.\n")
    loaders = {
        "feedline": feedline,
        "DataLoader, torchvision in the workers": torchvision_in_workers,
        "DataLoader, torchvision on the device": torchvision_on_the_device,
    }
    if find_spec("nvidia") and find_spec("nvidia.dali"):
        loaders |= {"DALI on the device": dali, "feedline.dali.Loader": partial(feedline, module="feedline.dali")}
    with tempfile.TemporaryDirectory() as folder:
        data = photos.given(arguments.data, Path(folder)) if arguments.data else photos.drawn(Path(folder, "drawn"))
        data = replace(data, batch=BATCH[device])
        drained = race([contender(name, partial(load, data, device), data) for name, load in loaders.items()], *timing)
        results = {name: asdict(result) for name, result in drained.items()}
        print(report.race({"title": "Delivered", "data": str(data), "unit": "images", "results": results}), flush=True)
        trained: dict[str, Result] = {}
        for name, load in ({NO_LOADING: no_loading} | loaders).items():  # In turn, since a GPU may hold only one.
            trained |= race([contender(name, partial(training, partial(load, data, device), device), data)], *timing)
        print(report.waits({name: asdict(result) for name, result in trained.items()}, data.batch))
    sys.exit(any(result.failure for result in (*drained.values(), *trained.values())))


if __name__ == "__main__":
    main()
