"""`feedline index` and `feedline cache`."""

import gzip
import os
import time

import pytest

import feedline as fl


@pytest.fixture
def corpus(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a.jsonl.gz").write_bytes(gzip.compress(b'{"input_ids": [1, 2]}\n' * 5))
    return tmp_path / "data"


def one():
    return [1]


def build_one_of_each(corpus):
    tokens = fl.jsonl(corpus).cache()
    made = tokens.batch_by_tokens(4), tokens.filter(bool), fl.files(corpus), fl.shared(one, "one")
    return [len(list(data)) for data in made]


def kinds(found):
    return sorted(entry["kind"] for entry in found["entries"])


def test_training_finds_the_index_that_the_command_built(corpus, report, cache):
    assert report("index", corpus)["records"] == 5
    before = sorted(cache.rglob("*"))
    assert len(fl.jsonl(corpus)) == 5
    assert sorted(cache.rglob("*")) == before


def test_a_published_index_serves_a_source_and_never_replaces_data(corpus, tmp_path, report, text):
    found = report("index", corpus, "--output", tmp_path / "index.json")
    assert found["records"] == len(fl.jsonl(corpus, index=found["index"])) == 5
    assert "the data's own files" in text("index", corpus, "--output", corpus / "a.jsonl.gz", status=2)
    assert "no index to publish" in text("index", corpus, "-f", "files", "--output", tmp_path / "b.json", status=2)


def test_all_that_is_stored_is_listed_and_is_built_again_after_a_prune(corpus, report, text, cache):
    lengths = build_one_of_each(corpus)
    found = report("cache", "list")
    assert kinds(found) == ["blocks", "caches", "indexes", "listings", "passes", "plans", "shared"]
    stored = [path for path in cache.rglob("*") if path.is_file() and path.name != "ledger"]
    assert found["bytes"] == sum(path.stat().st_size for path in stored)
    assert f"indexing {corpus}" in text("cache", "list")

    assert report("cache", "prune")["entries"] == []
    assert report("cache", "prune", "--all", "--dry-run")["bytes"] == report("cache", "list")["bytes"] > 0
    assert kinds(report("cache", "prune", "--all")) == kinds(found)
    assert not any(path.stat().st_size for path in cache.rglob("*") if path.is_file())
    assert build_one_of_each(corpus) == lengths


def test_prune_goes_by_last_use_or_by_name(corpus, report, text, cache):
    build_one_of_each(corpus)
    for path in cache.rglob("*"):
        os.utime(path, (time.time() - 3 * 86400,) * 2)
    assert len(fl.shared(one, "one")) == len(fl.files(corpus)) == 1
    assert report("cache", "prune", "--older-than", "1w")["entries"] == []
    report("cache", "prune", "--older-than", "2d")
    assert kinds(left := report("cache", "list")) == ["listings", "shared"]
    assert report("cache", "prune", left["entries"][0]["name"][:8])["entries"] == left["entries"][:1]
    assert report("cache", "list")["entries"] == left["entries"][1:]
    for arguments in (["nothing"], [""], ["--older-than", "soon"], ["--older-than=5"], ["--all", "--older-than", "1d"]):
        assert "Error" in text("cache", "prune", *arguments, status=2)


def test_prune_leaves_alone_what_feedline_did_not_write(corpus, tmp_path, report):
    others = [tmp_path / ("a" * 32) / "model.bin", tmp_path / f"{'b' * 32}.arrays", tmp_path / "blocks" / ("c" * 32)]
    for path in others:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    assert len(fl.jsonl(corpus).cache(tmp_path)) == 5
    assert kinds(report("cache", "prune", "--all", "--dir", tmp_path)) == ["caches"]
    assert all(path.exists() for path in [*others, corpus / "a.jsonl.gz"])
