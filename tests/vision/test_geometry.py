import math
import random

import numpy as np
import pytest

from feedline.vision import Decode
from tests.vision.images import keys


def boxes(decode, width, height, count):
    placements = (decode._framing.place(row, width, height) for row in decode._framing.draw(keys(count)).tolist())
    return [(x.begin, y.begin, x.end, y.end, x.reversed) for x, y, _ in placements]


def test_random_crops_and_flips_are_frozen():
    assert boxes(Decode(224, "random", flip=True), 500, 375, 5) == [
        (111, 2, 354, 296, False),
        (151, 66, 449, 374, False),
        (156, 71, 448, 327, False),
        (243, 120, 396, 300, True),
        (173, 42, 480, 368, True),
    ]


@pytest.mark.parametrize(
    ("decode", "size", "box"),
    [
        (Decode(224), (448, 896), (0, 224, 448, 672)),
        (Decode(224, resize=256), (1024, 512), (288, 32, 736, 480)),
        (Decode(4), (9, 4), (2, 0, 6, 4)),
        (Decode(4), (11, 4), (4, 0, 8, 4)),
        (Decode((100, 200)), (400, 400), (0, 100, 400, 300)),
        (Decode(224, None), (500, 375), (0, 0, 500, 375)),
        (Decode(224, "random", scale=(0.9, 1)), (1000, 30), (480, 0, 520, 30)),
        (Decode(224, "random", scale=(0.9, 1)), (30, 1000), (0, 480, 30, 520)),
    ],
)
def test_fixed_boxes_are_frozen(decode, size, box):
    assert boxes(decode, *size, 1) == [(*box, False)]


def test_random_crops_have_the_distribution_of_rejection_sampling():
    width, height, count, rng = 500, 300, 4000, random.Random(0)
    expected = []
    while len(expected) < count:
        area, ratio = width * height * rng.uniform(0.08, 1), math.exp(rng.uniform(math.log(3 / 4), math.log(4 / 3)))
        w, h = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if w <= width and h <= height:
            expected.append((rng.randint(0, width - w), rng.randint(0, height - h), w, h))
    left, top, right, bottom, flipped = np.array(boxes(Decode(224, "random", flip=True), width, height, count)).T

    grid = np.arange(width + 1)[:, None]
    for ours, theirs in zip((left, top, right - left, bottom - top), np.array(expected).T, strict=True):
        assert np.abs((ours <= grid).mean(1) - (theirs <= grid).mean(1)).max() < 0.045  # Kolmogorov-Smirnov, p = 0.001
    assert flipped.mean() == pytest.approx(0.5, abs=0.03)


def test_turning_the_flip_on_leaves_the_crops_alone():
    plain, flipped = (boxes(Decode(8, "random", flip=flip), 99, 77, 20) for flip in (False, True))
    assert [box[:4] for box in plain] == [box[:4] for box in flipped]
    assert not any(box[4] for box in plain)


@pytest.mark.parametrize(
    "decode",
    [
        Decode(224, "random", flip=True),
        Decode((7, 30), "random", scale=(0.5, 2), ratio=(2, 5)),
        Decode(224, resize=256, flip=True),
        Decode((33, 100), resize=50),
        Decode((33, 100), None),
        Decode(224, resize=257, floor_center=True),
        Decode((33, 100), "stretch", flip=True),
        Decode(30, "stretch", resize=35),
        Decode((33, 100), "pad", flip=True),
    ],
)
def test_native_geometry_equals_the_definition_and_stays_inside_the_image(decode):
    native = pytest.importorskip("feedline.vision._native")
    rng = random.Random(0)
    for row in decode._framing.draw(keys(2000)):
        width, height, orientation = int(2 ** rng.uniform(0, 16)), int(2 ** rng.uniform(0, 16)), rng.randint(1, 8)
        x, y, _ = placement = decode._framing.place(row.tolist(), width, height, orientation)
        assert native.place(decode._framing, row[None], width, height, orientation) == placement
        assert 0 <= x.begin < x.end <= width
        assert 0 <= y.begin < y.end <= height
