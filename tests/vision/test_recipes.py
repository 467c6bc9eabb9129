"""Whole recipes give the same steps on any ranks and after a resume, and the same draws in every release."""

import hashlib
import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import feedline as fl
from feedline._workers.workspace import Workspace
from feedline.vision import (
    IMAGENET,
    ColorJitter,
    Decode,
    Erase,
    GaussianBlur,
    Grayscale,
    Mixup,
    OneOf,
    RandAugment,
    Solarize,
    TrivialAugment,
    Views,
)
from tests.jobs import Job, run
from tests.vision.images import encode

COLOUR = [ColorJitter(0.4, 0.4, 0.2, 0.1, p=0.8), Grayscale(p=0.2), GaussianBlur(p=0.5), Solarize(p=0.2)]
DEIT = Decode(8, "random", flip=True, interpolation="bicubic", augment=[RandAugment(), Erase()], normalize=IMAGENET)
LARGE = Decode(8, "random", flip=True, scale=(0.4, 1), augment=COLOUR, normalize=IMAGENET)
SMALL = Decode(4, "random", flip=True, scale=(0.05, 0.4), augment=COLOUR)
FOLLOWED = {"flip": True, "masks": ["mask"], "boxes": "boxes", "per_box": ["classes"]}
RECIPES = {
    "DeiT": lambda data: data.shuffle().repeat_each(3).map(DEIT).map(Mixup(14)).select("image", "label"),
    "DeiT by windows": lambda data: (
        data.shuffle(window=1, lanes=3).repeat_each(3).map(DEIT).map(Mixup(14)).select("image", "label")
    ),
    "DINO": lambda data: data.shuffle().map(Views(LARGE, LARGE, SMALL, SMALL)).select("image"),
    "three choices": lambda data: (
        data.shuffle().map(Decode(8, "stretch", augment=[OneOf(COLOUR), TrivialAugment()])).select("image")
    ),
    "detection": lambda data: data.shuffle().map(Decode(8, "random", augment=COLOUR, **FOLLOWED)),
    "letterbox": lambda data: data.shuffle().map(Decode(8, "pad", interpolation="lanczos", **FOLLOWED)),
}


def records(encoded=lambda pixels, number: pixels):
    def record(number):
        down, across = np.mgrid[: 30 + number, :50]
        pixels = np.dstack([5 * across + number, 5 * down, across * down // 9]).clip(0, 255).astype(np.uint8)
        boxes = {"boxes": [[number, 2, 20, 12], [30, number, 50, 28]], "classes": [1, 2]}
        return {"image": encoded(pixels, number), "label": number, "mask": (across // 9).astype(np.uint8)} | boxes

    return fl.sequence([record(number) for number in range(14)])


def files():
    return records(lambda pixels, number: encode(Image.fromarray(pixels), "JPEG" if number % 4 else "PNG"))


@pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)
def test_a_recipe_is_the_same_on_one_two_and_three_ranks_and_after_a_resume(recipe):
    data = recipe(files()).batch(9)
    expected = run(data, epochs=2)
    assert expected[0] != expected[len(data)]
    for shards, workers in (2, 0), (3, 2):
        assert run(data, epochs=2, shards=shards, workers=workers) == expected
    with Job(data, shards=2) as job:
        head = list(itertools.islice(job.steps(2), 1))
        state = job.loaders[0].state_dict()
    assert head + run(data, epochs=2, shards=3, state=state) == expected


@pytest.mark.slow
@pytest.mark.parametrize("name", ["DeiT", "DINO", "detection"])
def test_a_recipe_is_the_same_in_worker_processes(name):
    data = RECIPES[name](files()).batch(9)
    assert run(data, workers=1, executor="process") == run(data)


def digest(name):
    return hashlib.sha256(repr(run(RECIPES[name](records()).batch(9), epochs=2)).encode()).hexdigest()[:16]


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_gives_the_batches_that_were_recorded(use_backend, name):
    use_backend("portable")
    assert digest(name) == json.loads((Path(__file__).parents[1] / "fixtures" / "recipes-1.json").read_text())[name]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["DeiT", "DINO", "detection"])
def test_bytes_travel_to_a_device_and_are_normalised_there_to_the_same_bits(name):
    torch = pytest.importorskip("torch")
    from feedline._pipeline.pipeline import program_of
    from feedline.torch import Loader
    from feedline.torch._normalize import normalizer
    from feedline.torch._tensors import map_tensors

    data = RECIPES[name](files()).batch(9, last="pad")
    expected, on_meta = (next(iter(Loader(data, workers=0, device=device))) for device in ("cpu", "meta"))
    assert repr(map_tensors(on_meta)) == repr(map_tensors(expected, lambda tensor: tensor.to("meta")))
    if name != "detection":
        host, split = program_of(data).split("tensors")
        work, schedule = host.work, host.schedule()
        sent = map_tensors(work(work.task(next(schedule.batches(schedule.at(0)))), Workspace()).value)
        assert (sent["image"][0].dtype, split.blocker) == (torch.uint8, None)
        torch.testing.assert_close(normalizer(split.device, "image")(sent), expected, rtol=0, atol=0)
