"""Users' checkpoints point into this order. A change here is a new `ORDER_VERSION`, beside the old one."""

import json
from pathlib import Path

import numpy as np
import pytest

import feedline as fl
from feedline._plan.keys import record_keys, uniform


def records(count):
    return fl.sequence(range(count))


@pytest.mark.parametrize(
    ("data", "epoch", "first"),
    [
        (records(10).shuffle(0), 0, [6, 1, 2, 0, 8, 9]),
        (records(10).shuffle(0), 1, [2, 5, 9, 8, 7, 6]),
        (records(4096).shuffle(1), 0, [1705, 2953, 1252, 985, 3392, 784]),
        (records(4097).shuffle(1), 0, [2367, 2427, 3644, 2710, 2188, 2373]),
        (records(1_281_167).shuffle(-5), 89, [892526, 316345, 217859, 181966, 840949, 330850]),
        (records(10**10).shuffle(2**70), 3, [6631954546, 8256515259, 2081026716, 6635942510, 8777985414, 8752195357]),
        (records(4).shuffle(0).repeat(3), 1, [0, 1, 2, 3, 0, 2]),
        (records(4).shuffle(0).repeat(), 1, [0, 2, 3, 1, 0, 3]),
        (records(100).shuffle(0)[10:50], 2, [79, 2, 19, 28, 90, 24]),
    ],
)
def test_the_order_is_frozen(data, epoch, first):
    assert [record.id for record in fl.Loader(data.batch(6)).explain(0, epoch=epoch).records] == first


def test_keys_and_draws_are_frozen():
    keys = record_keys(7, "Decode/0", np.array([0, 3]), np.array([5, 10**10]))
    assert keys.tolist() == [17524013354161261715, 2429472450828703768]
    assert uniform(keys, 2)[0].tolist() == [0.09971701238973907, 0.8150668009826795]
    raw = records(2).shuffle(7).random_map(lambda _, rng: rng.bit_generator.random_raw())
    assert list(raw) == [11935495153034698938, 1733082043909748668]


def test_a_state_of_version_1_resumes():
    fixture = json.loads((Path(__file__).parents[1] / "fixtures/state-1.json").read_text())
    loader = fl.Loader(records(20).shuffle(4).batch(6), accumulate=2)
    loader.load_state_dict(fixture["state"])
    assert [batch.tolist() for batch in loader] == fixture["rest of the epoch"]


def test_token_batches_packs_and_mixes_are_frozen():
    documents = records(5000).map(lambda number: [number] * (1 + number * number % 37)).cache(version="1").shuffle(1)
    found = [
        documents.batch_by_tokens(100)[7]["input_ids"][:3, 0].tolist(),
        *(list(dict.fromkeys(documents.pack(50, mode)[7]["input_ids"].tolist())) for mode in ("split", "whole")),
        list(fl.mix({"a": records(9), "b": records(9)[5:], "c": records(9)[8:]}, {"a": 5, "b": 3, "c": 1}, 9)),
    ]
    assert found == [[1392, 1420, 3603], [1448, 3465, 4375], [1361, 1356], [0, 5, 1, 6, 2, 8, 3, 7, 4]]
