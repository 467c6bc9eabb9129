"""Batches, draws, states and cache keys are those of release 0.1.0. Add a fixture for a new case; never rewrite one."""

import json
import os
import sys
from pathlib import Path

import pytest

import feedline as fl
from tests.golden.cases import CASES
from tests.golden.recording import DATA, STOP, digests, enter, observe, runs

FIXTURE = Path(__file__).parents[1] / "fixtures/golden-1"
GOLDEN = json.loads((FIXTURE / "golden.json").read_text())
RECORDED_ON = (3, 11)  # A function's bytecode is in its cache's key.
TIMED_STATES = ("stream: resumable",)  # An iterable's own state is taken whenever a pull ends.
QUICK = ("dataset: wrapped dataset", "dataset: file_list", "dataset: split rows", "stream: packed")

pytestmark = [
    pytest.mark.skipif(not os.path.isdir("/proc/self/cwd"), reason="needs /proc"),
    pytest.mark.filterwarnings("ignore:A step of", "ignore:.*a full shuffle", "ignore:.*no cursor"),
]


@pytest.fixture(autouse=True)
def _recorded_files(tmp_path, monkeypatch):
    (tmp_path / "data").symlink_to(FIXTURE / "data")
    enter(tmp_path, monkeypatch)


def as_version_1(state):
    """The state of a mix of datasets has gained a copy of its mix."""
    has_copy = state["version"] == 2 and state["lanes"] == json.dumps(state["mix"])
    return state | {"version": 1, "lanes": None} if has_copy else state


def comparable(name, found):
    states = {run: None if name in TIMED_STATES else as_version_1(found[run]["state"]) for run in runs(name)}
    kept = {run: dict(found[run], state=state) for run, state in states.items()}
    return kept | {"keys": found["keys"] if sys.version_info[:2] == RECORDED_ON else len(found["keys"])}


@pytest.mark.parametrize(
    "name", [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in GOLDEN]
)
def test_batches_states_and_keys_are_the_releases(name):
    assert comparable(name, observe(name, workers=0)) == comparable(name, GOLDEN[name])


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in GOLDEN if not name.startswith("key")])
def test_the_releases_states_resume(name):
    for run, options in runs(name).items():
        loader = fl.Loader(CASES[name](Path(DATA)), workers=0, **options)
        loader.load_state_dict(GOLDEN[name][run]["state"])
        assert digests(loader, STOP) == GOLDEN[name][run]["resumed"]


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in GOLDEN if not name.startswith("key")])
def test_worker_processes_give_the_releases_batches(name):
    with fl.Loader(CASES[name](Path(DATA)), workers=2, executor="process") as loader:
        assert digests(loader) == GOLDEN[name]["whole"]["batches"]


def test_a_streams_collator_keeps_its_draws_on_threads():
    with fl.Loader(CASES["stream: collator"](Path(DATA)), workers=2, executor="thread") as loader:
        assert digests(loader) == GOLDEN["stream: collator"]["whole"]["batches"]
