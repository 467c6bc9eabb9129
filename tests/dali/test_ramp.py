"""A ramp and a skip, with DALI doing the decoding."""

import pytest

import feedline as fl
from feedline.vision import Decode
from tests.dali.data import joined

pytestmark = pytest.mark.slow


def test_a_ramp_and_a_skip_leave_the_pixels_as_they_are(dali, listing):
    images = fl.file_list(listing).shuffle().map(Decode(8, crop="random", flip=True))
    pixels = joined(list(dali.Loader(images.batch(50))), "image")
    with dali.Loader(images.batch({0: 2, 4: 16, 30: 4}), steps=5) as loader:
        first = next(batches := iter(loader))
        loader.skip(1)
        found = [first, *batches]
    assert [len(batch["image"]) for batch in found] == [2, 16, 16, 4]
    assert joined(found, "image") == pixels[:2] + pixels[4:40]
