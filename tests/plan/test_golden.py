"""Users' checkpoints point into this order. A change here is a new `ORDER_VERSION`, beside the old one."""

import itertools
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


def windowed(folder):
    for number in range(9):
        lines = (json.dumps({"input_ids": [n] * (1 + n * n % 7)}) + "\n" for n in range(20 * number, 21 * number + 9))
        (folder / f"{number}.jsonl").write_text("".join(lines))
    return fl.jsonl(folder).shuffle(3, window=2, lanes=2)


def generated():
    return fl.stream(lambda: ({"input_ids": [n] * (1 + n * n % 7)} for n in range(500, 700)), lanes=2)


def mixed(folder):
    return fl.mix(
        {"files": windowed(folder), "generated": generated().shuffle(1, buffer=40)}, {"files": 2, "generated": 1}
    )


def first_tokens(batches, count):
    return [batch["input_ids"][:, 0].tolist() for batch in itertools.islice(batches, count)]


def alone(records):
    return {"input_ids": np.array([record["input_ids"][:1] for record in records])}


LANED = {
    "windowed": lambda folder: windowed(folder).batch(4, collate=alone),
    "windowed stream": lambda folder: windowed(folder).stream().batch(4, collate=alone),
    "packed": lambda folder: windowed(folder).stream().pack(8).batch(4),
    "packed whole": lambda folder: windowed(folder).stream().pack(8, "whole").batch(4),
    "by tokens": lambda folder: generated().batch_by_tokens(16),
    "buffered": lambda folder: generated().shuffle(5, buffer=40).batch(4, collate=alone),
    "mixed": lambda folder: mixed(folder).batch(4, collate=alone),
    "mixed by tokens": lambda folder: mixed(folder).batch_by_tokens(24),
}
LANED_STEPS = {
    "windowed": [[82, 92, 7, 20], [87, 83, 24, 3], [142, 155, 25, 20]],
    "windowed stream": [[82, 92, 7, 20], [87, 83, 24, 3], [127, 124, 23, 26]],
    "packed": [[82, 87, 7, 3], [90, 80, 5, 27], [128, 124, 43, 47]],
    "packed whole": [[87, 152, 69, 131], [166, 142, 65, 104], [92, 86, 68, 40]],
    "by tokens": [[648, 654, 662, 668, 676], [631, 643, 645, 657, 659, 671, 673, 685], [585, 591, 599, 605, 613]],
    "buffered": [[534, 504, 531, 539], [516, 522, 537, 535], [599, 587, 608, 596]],
    "mixed": [[538, 82, 7, 20], [92, 500, 521, 24], [20, 602, 609, 120]],
    "mixed by tokens": [
        [500, 87, 522, 80, 88, 81, 165, 171],
        [151, 613, 122, 144, 150, 129, 172, 171],
        [26, 618, 107, 614],
    ],
}


@pytest.mark.parametrize("name", LANED)
def test_windows_and_streams_are_frozen(tmp_path, name):
    """Steps 0, 1 and 70, which lies in a later pass."""
    steps = first_tokens(fl.Loader(LANED[name](tmp_path), steps=71, workers=0), 71)
    assert [steps[0], steps[1], steps[70]] == LANED_STEPS[name]


def stream_loader(folder):
    return fl.Loader(mixed(folder).map(dict).pack(8).batch(4), steps=40, workers=0)


def test_a_streams_state_of_version_1_resumes(tmp_path):
    fixture = json.loads((Path(__file__).parents[1] / "fixtures/stream-state-1.json").read_text())
    loader = stream_loader(tmp_path)
    loader.load_state_dict(fixture["state"])
    assert first_tokens(loader, 40) == fixture["rest of the epoch"]
