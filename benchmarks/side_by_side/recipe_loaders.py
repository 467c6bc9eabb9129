"""Whole training recipes in each loader. Each gives endless `(views, labels)`, a view being normalised float32 CHW."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

import feedline as fl
from feedline.vision import (
    IMAGENET,
    ColorJitter,
    Decode,
    Erase,
    GaussianBlur,
    Grayscale,
    Mixup,
    RandAugment,
    Views,
)

from . import CORES
from .image_loaders import Batches, data_loader
from .photos import MEAN, SIDE, STD, Photos, mean_colour

JITTER, JITTERED, GREY, BLURRED, SIGMA = (0.4, 0.4, 0.2, 0.1), 0.8, 0.2, 0.5, (0.1, 2.0)
ERASED, CLASSES = 0.25, 2000


@dataclass(frozen=True)
class Recipe:
    title: str
    views: tuple[tuple[int, tuple[float, float]], ...]
    """Each view's side, and the range of its crop's share of the area."""

    @property
    def is_deit(self) -> bool:
        return len(self.views) == 1


DEIT = Recipe("DeiT: bicubic crop, flip, RandAugment and erasing", ((SIDE, (0.08, 1.0)),))
SIMCLR = Recipe("SimCLR: 2 views of 224, with jitter, grey and blur", ((SIDE, (0.08, 1.0)),) * 2)
DINO = Recipe("DINO: 2 views of 224 and 8 of 96, likewise", ((SIDE, (0.4, 1.0)),) * 2 + ((96, (0.05, 0.4)),) * 8)


def feedline(photos: Photos, recipe: Recipe, copies: int = 1, mixup: bool = False) -> Batches:
    data = fl.file_list(photos.listing).shuffle().repeat_each(copies)
    common = {"crop": "random", "flip": True, "normalize": IMAGENET}
    if recipe.is_deit:
        data = data.map(Decode(SIDE, interpolation="bicubic", augment=[RandAugment(), Erase(ERASED)], **common))
    else:
        colour = [ColorJitter(*JITTER, p=JITTERED), Grayscale(p=GREY), GaussianBlur(SIGMA, p=BLURRED)]
        data = data.map(Views(*(Decode(side, scale=scale, augment=colour, **common) for side, scale in recipe.views)))
    data = data.map(Mixup(CLASSES)) if mixup else data
    with fl.Loader(data.repeat().batch(photos.batch), workers=CORES, steps=10**9) as loader:
        for batch in loader:
            yield [batch["image"]] if recipe.is_deit else batch["image"], batch["label"]


def dali(photos: Photos, recipe: Recipe) -> Batches:
    """Where DALI has no exact match it gets the cheaper work: linear warps, a flat erased box, one colour twist."""
    from nvidia.dali import fn, pipeline_def, types
    from nvidia.dali.auto_aug.rand_augment import rand_augment

    def chance(probability: float) -> Any:
        return fn.random.coin_flip(probability=probability, dtype=types.BOOL)

    def deit(encoded: Any) -> Any:
        image = fn.decoders.image_random_crop(encoded, random_area=[0.08, 1.0], num_attempts=10)
        image = fn.resize(image, size=[SIDE, SIDE], interp_type=types.INTERP_CUBIC, antialias=True)
        # It applies every operation that it draws, where timm applies each of two half of the time.
        image = rand_augment(image, n=1, m=9, num_magnitude_bins=11, shape=(SIDE, SIDE), fill_value=124)
        if chance(ERASED):
            corner, sides = (fn.random.uniform(range=each, shape=[2]) for each in ((0, 0.5), (0.15, 0.6)))
            image = fn.erase(image, anchor=corner, shape=sides, axis_names="HW", normalized=True, fill_value=124)
        return image

    def view(image: Any, side: int, scale: tuple[float, float]) -> Any:
        image = fn.random_resized_crop(image, size=side, random_area=scale, interp_type=types.INTERP_LINEAR)
        if chance(JITTERED):
            brightness, contrast, saturation = (fn.random.uniform(range=(1 - by, 1 + by)) for by in JITTER[:3])
            hue = fn.random.uniform(range=(-360 * JITTER[3], 360 * JITTER[3]))
            image = fn.color_twist(image, brightness=brightness, contrast=contrast, saturation=saturation, hue=hue)
        if chance(GREY):
            image = fn.saturation(image, saturation=0)
        if chance(BLURRED):
            image = fn.gaussian_blur(image, sigma=fn.random.uniform(range=SIGMA))
        return image

    @pipeline_def(batch_size=photos.batch, num_threads=CORES, device_id=None, seed=0, enable_conditionals=True)
    def graph() -> Any:
        root, listing = str(photos.listing.parent), str(photos.listing)
        encoded, labels = fn.readers.file(file_root=root, file_list=listing, shuffle_after_epoch=True)
        if recipe.is_deit:
            images = [deit(encoded)]
        else:
            whole = fn.decoders.image(encoded)
            images = [view(whole, *each) for each in recipe.views]
        mean, std = MEAN.ravel().tolist(), STD.ravel().tolist()
        return labels, *(
            fn.crop_mirror_normalize(each, mean=mean, std=std, mirror=fn.random.coin_flip()) for each in images
        )

    pipeline = graph()
    pipeline.build()
    while True:
        labels, *views = pipeline.run()
        yield [each.as_tensor() for each in views], labels.as_array().ravel()


def timm(photos: Photos, _: Recipe) -> Batches:
    from timm.data import create_transform
    from torchvision.datasets.folder import pil_loader

    options = {
        "auto_augment": "rand-m9-mstd0.5-inc1",
        "interpolation": "bicubic",
        "re_prob": ERASED,
        "re_mode": "pixel",
    }
    transform = create_transform(SIDE, is_training=True, **options)
    return data_loader(photos, lambda path: [transform(pil_loader(path))])


def torchvision(photos: Photos, recipe: Recipe) -> Batches:
    """On uint8 tensors, as its advice on performance has it. The blur's kernel reaches 3 times the largest sigma."""
    import torch
    from torchvision.io import decode_image
    from torchvision.transforms import v2

    after_crop = [
        v2.RandomHorizontalFlip(),
        v2.RandomApply([v2.ColorJitter(*JITTER)], JITTERED),
        v2.RandomGrayscale(GREY),
        v2.RandomApply([v2.GaussianBlur(13, SIGMA)], BLURRED),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(*IMAGENET, inplace=True),
    ]
    views = [v2.Compose([v2.RandomResizedCrop(side, scale), *after_crop]) for side, scale in recipe.views]

    def load(path: str) -> list[Any]:
        image = decode_image(path, mode="RGB")
        return [view(image) for view in views]

    return data_loader(photos, load)


def check(photos: Photos, recipe: Recipe, batches: Iterator[Any]) -> str:
    """No loader reveals its draws. So each view's brightness must follow its photo's, and differ from view to view."""
    ours, theirs, shapes = [], [], [(photos.batch, 3, side, side) for side, _ in recipe.views]
    for views, labels in itertools.islice(batches, max(2, 512 // photos.batch)):
        views, labels = list(map(np.asarray, views)), np.asarray(labels)
        if [(view.shape, view.dtype) for view in views] != [(shape, np.float32) for shape in shapes]:
            raise ValueError(f"it gave {[(view.dtype.name, view.shape) for view in views]}")
        ours += np.column_stack([(view * STD + MEAN).mean((1, 2, 3)) for view in views]).tolist()
        labels = labels.argmax(axis=1) if labels.ndim == 2 else labels
        theirs += [mean_colour(photos.paths[label]).mean() for label in labels]
    if len({round(value, 3) for row in ours for value in row}) < np.size(ours) / 2:
        raise ValueError("its views repeat each other")
    if not (correlation := np.corrcoef(np.mean(ours, axis=1), theirs)[0, 1]) > 0.2:
        raise ValueError(f"its brightness had a correlation of {correlation:.2f} with its photos'")
    return f"brightness correlates by {correlation:.2f}"
