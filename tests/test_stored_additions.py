"""What release 0.2.0 added opens in every later one: its listings, indexes, caches, states and draws.

`stored-3/data` is the input, and all beside it is what feedline wrote for `golden/added_cases.py` and for the values
below. Never rewrite it. To record a later release's cases, put their input in a new folder's `data`, and run:

python -m tests.test_stored_additions tests/fixtures/stored-N
"""

import datetime as dt
import json
import shutil
import sys
import tempfile
from decimal import Decimal
from pathlib import Path, PosixPath
from uuid import UUID
from zoneinfo import ZoneInfo

import ml_dtypes
import numpy as np
import pytest

import feedline as fl
from feedline._storage.memory_cache import memory_cache
from feedline.vision import backend
from tests import test_stored_formats
from tests.golden.added_cases import GROUPS, SOURCES
from tests.golden.recording import digests, enter
from tests.test_stored_formats import DATA, inodes
from tests.test_stored_plans import as_if_large

FIXTURE = Path(__file__).parent / "fixtures/stored-3"
STEPS, STOP, RESUMED = 5, 2, 6

pytestmark = [test_stored_formats.pytestmark, pytest.mark.slow]


def plain_values():
    twice = dt.datetime(2024, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"))  # The clocks went back.
    return [
        *(twice, twice.replace(fold=1), twice.replace(tzinfo=None), twice.replace(tzinfo=dt.UTC)),
        *(dt.date(2024, 2, 29), dt.time(1, 2, 3, 4), dt.timedelta(-1, 2, 3)),
        *(Decimal("1.50"), PosixPath("a/b"), UUID(int=7), 2**70, "\ud800", (1, {2}), {(1, 2): [None, b"a"]}),
        *(np.float16(1.5), np.datetime64(1, "ns"), np.eye(2, dtype=">i2"), np.ones(2, ml_dtypes.bfloat16)),
    ]


def pandas_values():
    import pandas as pd

    zones = None, ZoneInfo("Asia/Tokyo"), dt.timezone(dt.timedelta(hours=-3))
    return [*(pd.Timestamp(10**18 + 1, tz=zone) for zone in zones), pd.Timedelta(1), pd.NaT]


def torch_values():
    import torch

    return [torch.eye(2, dtype=torch.int16), torch.ones(2, dtype=torch.bfloat16)]


VALUES = {"numpy": plain_values, "pandas": pandas_values, "torch": torch_values}


class Values(fl.Source):
    def __init__(self, library):
        self.library, self.values = library, VALUES[library]()

    def __len__(self):
        return len(self.values)

    def read(self, ids):
        return [{"value": self.values[number]} for number in ids]

    def fingerprint(self):
        return self.library


def cached_values(library):
    return [record["value"] for record in fl.Dataset(Values(library)).cache(workers=0)]


def enter_with(data, folder, monkeypatch):
    (folder / "data").symlink_to(data)
    enter(folder, monkeypatch)
    monkeypatch.setenv("FEEDLINE_CACHE", "/proc/self/cwd/cache")  # A captured dataset may hold paths in it.
    as_if_large(monkeypatch)
    monkeypatch.setattr("feedline._indexed.packing._PART", 3)  # A plan in parts has a layout of its own.
    monkeypatch.setattr("feedline._indexed.packing.plan_ahead", lambda build: build())  # No thread races the checks.
    memory_cache.clear()


@pytest.fixture(autouse=True)
def _recorded_input(tmp_path, monkeypatch):
    enter_with(FIXTURE / "data", tmp_path, monkeypatch)


@pytest.fixture
def recorded_files(tmp_path):
    shutil.copytree(FIXTURE / "cache", tmp_path / "cache")
    return inodes()


def resume_each(group):
    """Yields each case's name once it has given the recorded batches."""
    if group in ("images", "video") and backend() == "pillow":
        pytest.skip("the recorded pixels are the native decoder's")
    runs = json.loads((FIXTURE / "runs.json").read_text())
    for name, make in GROUPS[group].items():
        with fl.Loader(make(), steps=STEPS, workers=0) as loader:
            loader.load_state_dict(runs[name]["state"])
            assert digests(loader, RESUMED) == runs[name]["batches"], name
        yield name


@pytest.mark.parametrize("group", GROUPS)
def test_states_resume_with_nothing_built_again(group, recorded_files):
    for name in resume_each(group):
        assert inodes() == recorded_files, name


@pytest.mark.parametrize("group", GROUPS)
def test_states_resume_on_a_machine_with_an_empty_cache_folder(group):
    assert list(resume_each(group)) == list(GROUPS[group])


@pytest.mark.parametrize("library", VALUES)
def test_cached_values_come_back_with_their_types_and_zones(library, recorded_files):
    pytest.importorskip(library)
    assert list(map(repr, cached_values(library))) == list(map(repr, VALUES[library]()))
    assert inodes() == recorded_files


def test_the_doubts_in_indexes_are_still_told(recorded_files, caplog):
    for name in ("doubted object", "doubted quotes"):
        len(SOURCES[name]())
    first, second = caplog.messages
    assert first.startswith(f"{DATA}/object.json, line 1: the file seems to be one JSON object.")
    assert second.startswith(f"{DATA}/quotes.tsv, line 3: a quote opens here")
    assert inodes() == recorded_files


def run_of(data):
    with fl.Loader(data, steps=STEPS, workers=0) as loader:
        digests(loader, STOP)
        state = loader.state_dict()
    with fl.Loader(data, steps=STEPS, workers=0) as unbroken:
        return {"state": state, "batches": digests(unbroken, STOP + RESUMED)[STOP:]}


def record(fixture):
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        enter_with(fixture / "data", Path(folder), patch)
        runs = {name: run_of(make()) for cases in GROUPS.values() for name, make in cases.items()}
        for library in VALUES:
            cached_values(library)
        shutil.copytree("cache", fixture / "cache", ignore=shutil.ignore_patterns("*.lock"))
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(run)}" for name, run in runs.items())
    (fixture / "runs.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    record(Path(sys.argv[1]).absolute())
