"""An index that is written once, and read by other machines."""

import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

import feedline as fl
from tests.contract.file_pipelines import as_jsonl, as_parquet, as_tar, shards
from tests.remote.corpora import go_cold, write_corpus
from tests.sources.reading import written

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("source", "encode"), [(fl.jsonl, as_jsonl), (fl.parquet, as_parquet), (fl.tar, as_tar)])
def test_another_machine_reads_only_the_index_to_plan(tmp_path, s3, proxy, options, monkeypatch, source, encode):
    local = source(folder := shards(tmp_path, 30, encode))
    url, index = s3.upload(folder), f"{s3.upload()}/index.json"
    fl.write_index(source(url, storage_options=options), index)
    go_cold(monkeypatch, tmp_path / "cold")
    proxy.reset()
    data = source(url, index=index, storage_options=options)
    assert (len(data), data.source.fingerprint()) == (30, local.source.fingerprint())
    assert [path.rpartition("/")[2] for path, _ in proxy.reads] == ["index.json"]
    assert list(data.shuffle(window=2, lanes=2)) == list(local.shuffle(window=2, lanes=2))


def test_it_is_the_same_from_any_executor(tmp_path, s3, options, monkeypatch):
    monkeypatch.setattr("feedline._sources.index.PART_BYTES", 10_000)
    data = fl.jsonl(s3.upload(write_corpus(tmp_path / "data", 5)), storage_options=options)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        fl.write_index(data, tmp_path / "far.json", executor=executor)
    fl.write_index(data, tmp_path / "near.json")
    assert (tmp_path / "far.json").read_text() == (tmp_path / "near.json").read_text()
    assert [file["blocks"][0][2] for file in json.loads((tmp_path / "far.json").read_text())["files"]] == [50] * 5


def test_it_is_refused_once_the_data_has_changed(tmp_path, s3, options):
    url, index = s3.upload(write_corpus(tmp_path / "data", 2)), tmp_path / "index.json"
    fl.write_index(fl.jsonl(url, storage_options=options), index)
    for change, message in [
        (lambda: s3.put(f"{url}/002.jsonl", b"1"), "002.jsonl is new"),
        (lambda: s3.delete(f"{url}/002.jsonl") or s3.delete(f"{url}/001.jsonl"), "001.jsonl is gone"),
        (lambda: s3.put(f"{url}/001.jsonl", (tmp_path / "data/000.jsonl").read_bytes()), "001.jsonl has changed"),
    ]:
        change()
        with pytest.raises(fl.DataError, match=message):
            len(fl.jsonl(url, index=index, storage_options=options))


def test_one_of_local_files_serves_their_copies_and_each_count_is_checked(tmp_path, s3, options):
    fl.write_index(fl.lines(written(tmp_path, "a\nb\n")), index := tmp_path / "index.json")
    s3.put(url := f"{s3.upload()}/data", b"a\nb\n")
    assert list(fl.lines(url, index=index, storage_options=options)) == [{"text": "a"}, {"text": "b"}]
    s3.put(url, b"abc\n")
    with pytest.raises(fl.DataError, match="holds 1 records, and the index says 2"):
        list(fl.lines(url, index=index, storage_options=options).skip_errors())


def test_an_index_of_another_kind_is_refused(tmp_path):
    fl.write_index(fl.lines(path := written(tmp_path, "1\n")), tmp_path / "good")
    good = (tmp_path / "good").read_text()
    for number, (text, message) in enumerate(
        [
            (good, "made for Lines"),
            (good[:-9], "damaged"),
            ("[]", "not an index"),
            (json.dumps(json.loads(good) | {"version": [99, 1]}), "a release of feedline"),
        ]
    ):
        with pytest.raises(fl.DataError, match=message):
            len(fl.jsonl(path, index=written(tmp_path, text, f"index-{number}")))
    with pytest.raises(fl.DataError, match="no such index"):
        fl.jsonl(path, index=tmp_path / "none")
