"""A user's own graph, as `pipeline=`."""

import threading
from itertools import islice

import numpy as np
import pytest
from PIL import Image

import feedline as fl
from tests.dali.data import joined

pytestmark = pytest.mark.slow


@pytest.fixture
def fn(dali):
    return pytest.importorskip("nvidia.dali").fn


def test_the_graph_gets_the_fields_that_it_names_and_the_others_pass(dali, fn, listing):
    def graph(image, label, device, offset=100):
        return {"image": fn.decoders.image(image, device=device), "shifted": label + offset}

    batches = list(dali.Loader(fl.file_list(listing).shuffle().batch(16), graph, device="cpu"))
    assert [len(batch["label"]) for batch in batches] == [16, 16, 16, 2]
    assert joined(batches, "shifted") == [label + 100 for label in joined(batches, "label")]
    for image, label in zip(joined(batches, "image"), joined(batches, "label"), strict=True):
        np.testing.assert_array_equal(image, Image.open(listing.with_name(f"{label}.jpg")))


def test_draws_that_come_from_random_map_are_replayed_after_a_resume(dali, fn, listing):
    def graph(image, angle, dark):
        image = fn.rotate(fn.resize(fn.decoders.image(image), size=[8, 8]), angle=angle, keep_size=True, fill_value=0)
        if dark:
            image = fn.brightness(image, brightness=0.5)
        return {"image": image}

    def draw(record, rng):
        return record | {"angle": rng.uniform(-30, 30), "dark": rng.random() < 0.5}

    data = fl.file_list(listing).shuffle().random_map(draw).batch(16)
    unbroken, stopped, resumed = (dali.Loader(data, graph, workers=0) for _ in range(3))
    before = list(islice(stopped, 2))
    resumed.load_state_dict(stopped.state_dict())
    assert joined([*before, *resumed], "image") == joined(unbroken, "image")


def test_dalis_own_draws_differ_between_shards_and_epochs(dali, fn):
    def graph(id):
        return {"draw": fn.random.uniform(id)}

    data = fl.sequence([{"id": n} for n in range(8)]).batch(8)
    first, second = (dali.Loader(data, graph, shard=(n, 2)) for n in range(2))
    draws = joined([*first, *second], "draw")
    first.close()
    assert len({*draws, *joined(first, "draw")}) == 12


def test_a_wrong_graph_says_what_to_change(dali, fn, listing):
    data = fl.file_list(listing).skip_errors().batch(4)
    with pytest.raises(fl.DataError, match=r"takes \['jpg'\], and the batch has"):
        list(dali.Loader(data, lambda jpg: {"image": jpg}))
    with pytest.raises(TypeError, match="dict of DALI nodes"):
        list(dali.Loader(data, lambda image: image))
    with pytest.raises(TypeError, match="Leave out @pipeline_def"):
        dali.Loader(data, pytest.importorskip("nvidia.dali").pipeline_def(lambda: None))


def test_a_graph_that_stalls_is_an_error(dali, fn, listing):
    released = threading.Event()

    def stall(label):
        released.wait(60)
        return label

    def graph(label):
        return {"label": fn.python_function(label, function=stall)}

    with dali.Loader(fl.file_list(listing).batch(4), graph, timeout=1) as loader:
        batches = iter(loader)
        try:
            with pytest.raises(TimeoutError, match=r"0\.jpg.*DALI has spent 1 s"):
                next(batches)
        finally:
            released.set()
