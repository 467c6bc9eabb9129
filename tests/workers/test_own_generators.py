"""A generator inside a user's function is copied to every worker process, and the user is told."""

import random

import numpy as np
import pytest
import torch

import feedline as fl

pytestmark = pytest.mark.slow


class Compose:
    """Like albumentations', which tests/peers tries."""

    def __init__(self, make=np.random.default_rng):
        self.parts = [{"generator": make()}]

    def __call__(self, record):
        return self.parts[0]["generator"].random() if record >= 0 else record


def read(data):
    with fl.Loader(data.batch(8), workers=2, executor="process") as loader:
        return np.concatenate(list(loader)).tolist()


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random, torch.Generator])
def test_a_map_that_holds_one_is_named(make):
    data = fl.sequence([-1] * 8).random_map(lambda record, _: record).map(Compose(make))
    with pytest.warns(UserWarning, match=r"(?s)map\(Compose\) holds a random generator.*set_random_seed"):
        read(data)


@pytest.mark.filterwarnings("error")
def test_one_that_random_map_seeds_and_the_global_ones_give_no_warning():
    compose = Compose(random.Random)

    def seeded(record, rng):
        compose.parts[0]["generator"].seed(int(rng.integers(2**32)))
        return compose(record)

    data = fl.sequence(range(64)).map(lambda record, draw=random.random: record + draw()).random_map(seeded)
    assert len(set(read(data))) == 64


@pytest.mark.filterwarnings("error")
def test_a_map_is_not_blamed_for_a_generator_in_the_next_source():
    sources = {"a": fl.sequence([1]).map(abs), "b": fl.sequence([[random.Random()]]).map(len)}
    assert read(fl.mix(sources, size=8)) == [1] * 8
