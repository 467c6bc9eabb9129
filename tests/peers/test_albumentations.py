"""A `Compose` holds its own generator."""

import albumentations
import numpy as np
import pytest

import feedline as fl

IMAGES = fl.sequence([np.full((8, 8, 3), 128, np.uint8)] * 64)


def read(data, **options):
    with fl.Loader(data.batch(8), **options) as loader:
        return [image.tobytes() for batch in loader for image in batch]


def test_in_a_map_it_gets_a_warning_whose_remedy_works():
    compose = albumentations.Compose([albumentations.OneOf([albumentations.GaussNoise(p=1)], p=1)])
    with pytest.warns(UserWarning, match="set_random_seed"):
        read(IMAGES.map(lambda image: compose(image=image)["image"]), workers=2)

    def seeded(image, rng):
        compose.set_random_seed(int(rng.integers(2**32)))
        return compose(image=image)["image"]

    found = read(IMAGES.random_map(seeded), workers=2)
    assert len(set(found)) == 64
    assert found == read(IMAGES.random_map(seeded), workers=0)
