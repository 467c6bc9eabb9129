"""A short, seeded run of each target in fuzz/, with blind mutations. `python -m fuzz.run` makes the long ones."""

import importlib
import random

import pytest

from fuzz.harness import trial
from fuzz.run import TARGETS

MUTATIONS = {
    "list_files": 400,
    "coco_files": 300,
    "csv_rows": 300,
    "json_lines": 250,
    "json_fields": 150,
    "packed_files": 300,
    "token_files": 300,
    "stored_files": 100,
    "states": 600,
    "layouts": 100,
    "sounds": 300,
    "videos": 100,
}


def mutated(data, words, rng):
    for _ in range(rng.randint(1, 3)):
        start, other = rng.randint(2, max(len(data), 2)), rng.randrange(len(data))
        new = rng.choice([b"", rng.randbytes(1), rng.randbytes(2), rng.choice(words), data[other : other + 8]])
        data = data[:start] + new + data[start + rng.choice([0, 1, len(new)]) :]
    return data


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.slow
def test_the_seeds_and_their_mutations_are_read_right_or_refused(tmp_path, name):
    target, rng = importlib.import_module(f"fuzz.{name}"), random.Random(name)
    seeds = target.seeds()
    for data in seeds + [mutated(rng.choice(seeds), target.WORDS, rng) for _ in range(MUTATIONS[name])]:
        try:
            trial(target, data, tmp_path)
        except Exception as error:
            error.add_note(f"The input was {data!r}")
            raise
