"""Each loader gives endless shuffled `(images, labels)`: normalised float32 CHW crops, flipped at random if random."""

import itertools
import math
import os
import random
import tarfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from ctypes.util import find_library
from typing import Any

import numpy as np

import feedline as fl
from feedline.vision import IMAGENET, Decode

from . import CORES
from .photos import MEAN, SIDE, STD, Photos
from .rounds import DEADLINE, NotRunError

Batches = Iterator[tuple[Any, Any]]


def feedline(photos: Photos, crop: str, workers: int = CORES, stored: bool = False) -> Batches:
    image, label = ("jpg", "cls") if photos.shards else ("image", "label")
    data = fl.tar(list(photos.shards)) if photos.shards else fl.file_list(photos.listing)
    if stored:
        data = data.map(Decode(256)).cache()
    decode = Decode(SIDE, crop=crop, flip=crop == "random", normalize=IMAGENET, key=image)
    with fl.Loader(data.shuffle().map(decode).repeat().batch(photos.batch), workers=workers, steps=10**9) as loader:
        for batch in loader:
            yield batch[image], batch[label]


def dali(photos: Photos, crop: str) -> Batches:
    from nvidia.dali import fn, pipeline_def, types

    @pipeline_def(batch_size=photos.batch, num_threads=CORES, device_id=None, seed=0)
    def graph() -> Any:
        if photos.shards:
            paths = [str(shard) for shard in photos.shards]
            encoded, labels = fn.readers.webdataset(paths=paths, ext=["jpg", "cls"], random_shuffle=True)
        else:
            root, listing = str(photos.listing.parent), str(photos.listing)
            encoded, labels = fn.readers.file(file_root=root, file_list=listing, shuffle_after_epoch=True)
        if crop == "random":
            images = fn.decoders.image_random_crop(encoded, random_area=[0.08, 1.0], num_attempts=10)
            images = fn.resize(images, size=[SIDE, SIDE], interp_type=types.INTERP_LINEAR, antialias=True)
        else:
            images = fn.decoders.image(encoded)
            images = fn.resize(images, resize_shorter=SIDE, interp_type=types.INTERP_LINEAR, antialias=True)
        mean, std = MEAN.ravel().tolist(), STD.ravel().tolist()
        mirror = fn.random.coin_flip() if crop == "random" else 0
        return fn.crop_mirror_normalize(images, crop=[SIDE, SIDE], mean=mean, std=std, mirror=mirror), labels

    pipeline = graph()
    pipeline.build()
    while True:
        images, labels = pipeline.run()
        labels = labels.as_array()
        yield images.as_tensor(), [row.tobytes() for row in labels] if photos.shards else labels.ravel()


def endless_order(photos: Photos) -> Iterator[int]:
    """Epochs end to end, so that no loader pays for restarting on a small set."""
    while True:
        yield from random.sample(range(len(photos.paths)), len(photos.paths))


def data_loader(photos: Photos, load: Callable[[str], Any]) -> Batches:
    import torch

    class Images(torch.utils.data.Dataset):
        def __getitem__(self, label: int) -> tuple[Any, int]:
            return load(str(photos.paths[label])), label

    yield from torch.utils.data.DataLoader(
        Images(), photos.batch, sampler=endless_order(photos), num_workers=CORES, timeout=DEADLINE
    )


def _transform(crop: str) -> Callable[[Any], Any]:
    """Resizes while the pixels are still uint8, as torchvision's advice on performance has it."""
    import torch
    from torchvision.transforms import v2

    cuts = {
        "random": [v2.RandomResizedCrop(SIDE), v2.RandomHorizontalFlip()],
        "center": [v2.Resize(SIDE), v2.CenterCrop(SIDE)],
    }
    floats = [v2.ToImage(), v2.ToPureTensor(), v2.ToDtype(torch.float32, scale=True)]
    return v2.Compose([*cuts[crop], *floats, v2.Normalize(*IMAGENET, inplace=True)])


def torch_pillow(photos: Photos, crop: str) -> Batches:
    from torchvision.datasets.folder import pil_loader

    transform = _transform(crop)
    return data_loader(photos, lambda path: transform(pil_loader(path)))


def torch_torchvision(photos: Photos, crop: str) -> Batches:
    from torchvision.io import decode_image

    transform = _transform(crop)
    return data_loader(photos, lambda path: transform(decode_image(path, mode="RGB")))


def _region(width: int, height: int, crop: str) -> tuple[int, int, int, int, bool]:
    """Left, top, width, height and flip, drawn as RandomResizedCrop draws them."""
    flip = crop == "random" and random.random() < 0.5
    for _ in range(10 if crop == "random" else 0):
        area, ratio = width * height * random.uniform(0.08, 1), (4 / 3) ** random.uniform(-1, 1)
        across, down = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < across <= width and 0 < down <= height:
            return random.randint(0, width - across), random.randint(0, height - down), across, down, flip
    side = min(width, height)
    return (width - side) // 2, (height - side) // 2, side, side, flip


def _normalise(planes: np.ndarray, out: np.ndarray) -> None:
    np.subtract(planes, MEAN, out=out)
    out *= 1 / STD


def _groups(photos: Photos) -> Iterator[list[int]]:
    order = endless_order(photos)
    while True:
        yield list(itertools.islice(order, photos.batch))


def spdl(photos: Photos, crop: str) -> Batches:
    if not find_library("avcodec"):
        raise NotRunError("SPDL needs FFmpeg's shared libraries, as from `apt install ffmpeg`")
    from spdl import io
    from spdl.pipeline import PipelineBuilder

    def load(labels: list[int]) -> tuple[np.ndarray, list[int]]:
        images = np.empty((len(labels), 3, SIDE, SIDE), np.float32)
        for label, out in zip(labels, images, strict=True):
            packets = io.demux_image(str(photos.paths[label]))
            left, top, width, height, flip = _region(packets.codec.width, packets.codec.height, crop)
            steps = [f"crop={width}:{height}:{left}:{top}", f"scale={SIDE}:{SIDE}:flags=bilinear", *["hflip"] * flip]
            frames = io.decode_packets(packets, filter_desc=",".join([*steps, "format=pix_fmts=rgb24"]))
            _normalise(io.to_numpy(io.convert_frames(frames)).transpose(2, 0, 1), out)
        return images, labels

    load([0])  # A pipeline only logs its failures.
    builder = PipelineBuilder().add_source(_groups(photos)).pipe(load, concurrency=CORES).add_sink(CORES)
    pipeline = builder.build(num_threads=CORES)
    with pipeline.auto_stop():
        yield from pipeline.get_iterator(timeout=DEADLINE)


def in_threads(work: Callable[[Any], Any], tasks: Iterable[Any]) -> Iterator[Any]:
    pool, pending = ThreadPoolExecutor(CORES), deque()
    for task in tasks:
        pending.append(pool.submit(work, task))
        if len(pending) > 2 * CORES:
            yield pending.popleft().result(DEADLINE)


def _reader(photos: Photos) -> Callable[[int], bytes]:
    if not photos.shards:
        return lambda label: photos.paths[label].read_bytes()
    places = {}
    for shard in photos.shards:
        descriptor = os.open(shard, os.O_RDONLY)
        with tarfile.open(shard) as tar:
            places |= {member.name: (descriptor, member.size, member.offset_data) for member in tar}
    return lambda label: os.pread(*places[f"{label}.jpg"])


def thread_pool(photos: Photos, crop: str) -> Batches:
    """Decodes 2, 4 or 8 times smaller where it can, as feedline does. Its resize is the cheaper: not antialiased."""
    import cv2
    import simplejpeg

    def load(labels: list[int]) -> tuple[np.ndarray, list[int]]:
        images = np.empty((len(labels), 3, SIDE, SIDE), np.float32)
        for label, out in zip(labels, images, strict=True):
            height, width, *_ = simplejpeg.decode_jpeg_header(encoded := read(label))
            *box, flip = _region(width, height, crop)
            shrink = next((factor for factor in (8, 4, 2) if min(box[2:]) >= factor * SIDE), 1)
            pixels = simplejpeg.decode_jpeg(encoded, min_height=-(-height // shrink), min_width=-(-width // shrink))
            left, top, across, down = (edge * pixels.shape[1] // width for edge in box)
            pixels = cv2.resize(pixels[top : top + down, left : left + across], (SIDE, SIDE))
            _normalise((cv2.flip(pixels, 1) if flip else pixels).transpose(2, 0, 1), out)
        return images, labels

    cv2.setNumThreads(0)
    read = _reader(photos)
    return in_threads(load, _groups(photos))
