"""The fields' values, plans and states that choosing, grouping and schedules store open in every later release.

`stored-plans-1` is what feedline wrote for the pipelines below, from the input of `stored-1`. Never rewrite it.
"""

import json
import shutil

import pytest

import feedline as fl
from tests.test_stored_formats import DATA, FIXTURE, as_json, inodes, pretend_nothing_has_moved
from tests.test_stored_formats import pytestmark as pytestmark

PLANS = FIXTURE.with_name("stored-plans-1")


def as_if_large(monkeypatch):
    """Packing comes first, or its first import would copy the patched limit and keep it."""
    for name in ("_indexed.packing.LARGE_CORPUS", "_cache.lengths.LARGE_CORPUS", "_cache.plans._SMALL_TABLE"):
        monkeypatch.setattr(f"feedline.{name}", 1)


def loaders():
    documents, images = fl.jsonl(f"{DATA}/text/0.jsonl"), fl.image_folder(f"{DATA}/images")
    tokens = documents.map(fl.Tokenize(f"{DATA}/tokenizer.json")).cache().shuffle()
    ids, weights = documents.select("id"), {0: {"a": 1, "b": 0}, 5: {"a": 1, "b": 2}}
    pipelines = {
        "take": ids.take([2, 0, 2]).shuffle().batch(2),
        "split": fl.concat(images.select("path", "label").split(0.4, stratify="label")).shuffle().batch(2),
        "balance": documents.balance("text").select("id").batch(2),
        "sample": ids.sample("id").batch(2),
        "groups": images.shuffle().select("path", "label").batch(2, group_by="label"),
        "lengths": ids.shuffle().batch_by_length(64, "id"),
        "whole rows": tokens.pack(8, "whole").select("input_ids").batch(2),
        "schedules": fl.mix({"a": ids.shuffle(), "b": ids}, weights, tag="source").batch({0: 2, 4: 3}),
        "stream schedules": fl.mix({"a": ids.stream(2), "b": ids.stream(2)}, weights, tag="source").batch({0: 2, 4: 4}),
    }
    return {name: fl.Loader(data, steps=8, workers=0) for name, data in pipelines.items()}


@pytest.mark.filterwarnings("error")
def test_states_resume_with_nothing_built_again(tmp_path, monkeypatch):
    shutil.copytree(FIXTURE / "data", tmp_path / "data")
    shutil.copytree(PLANS / "cache", tmp_path / "cache")
    pretend_nothing_has_moved(tmp_path, monkeypatch)
    as_if_large(monkeypatch)
    saved, before, found = json.loads((PLANS / "runs.json").read_text()), inodes(), {}
    for name, loader in loaders().items():
        loader.load_state_dict(saved[name]["state"])
        found[name] = as_json(list(loader))
    assert found == {name: run["rest of the epoch"] for name, run in saved.items()}
    assert inodes() == before
