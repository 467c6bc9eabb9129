"""A cache of release 0.1.0 is still found if its key missed nothing, and only then."""

import json
import os
import sys
from pathlib import Path

import pytest

from tests.keys.kept import DEEP_DATASETS, KEPT, MISSED, capturing, enter, key_of, loader

RECORDED = json.loads((Path(__file__).parents[1] / "fixtures/keys-1.json").read_text())

pytestmark = [
    pytest.mark.skipif(not os.path.isdir("/proc/self/cwd"), reason="needs /proc"),
    pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="a function's bytecode is in its key"),
]


@pytest.fixture(autouse=True)
def _recorded_files(tmp_path, monkeypatch):
    enter(tmp_path, monkeypatch)


@pytest.mark.filterwarnings("error:The key of")
@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * (", read" in name)) for name in KEPT])
def test_a_key_that_missed_nothing_is_the_releases_and_gives_no_warning(name):
    assert key_of(name) == RECORDED["keys"][name]


@pytest.mark.filterwarnings("ignore:The key of")
@pytest.mark.parametrize("name", MISSED)
@pytest.mark.slow
def test_the_releases_cache_is_not_served_if_its_key_missed_something(name):
    assert key_of(name) == key_of(name) != RECORDED["keys"][name]


def test_the_releases_state_resumes_over_a_cache_that_is_built_again():
    resumed = loader()
    resumed.load_state_dict(RECORDED["state"])
    assert list(resumed) == RECORDED["rest"]


@pytest.mark.parametrize("name", capturing(DEEP_DATASETS))
def test_a_file_deep_in_a_captured_dataset_is_in_the_key(name, tmp_path):
    source = tmp_path / "other.jsonl"
    keys = set()
    for text in ('{"input_ids": [1]}\n', '{"input_ids": [1, 2]}\n'):
        source.write_text(text * 4)
        keys.add(key_of(name, f"rows = fl.jsonl({str(source)!r})\n"))
    assert len(keys) == 2
