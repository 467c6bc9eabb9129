"""hf://, through huggingface_hub and against a fake of the Hub."""

import gzip
import json
import pickle
import random
import re
import subprocess
import sys
import traceback

import pytest

import feedline as fl
from feedline._storage.background import background
from tests.remote.corpora import batches
from tests.remote.servers import Fault

pytestmark = pytest.mark.slow


def rows(ids):
    return "".join(json.dumps({"id": id}) + "\n" for id in ids).encode()


def ids(data):
    return [record["id"] for record in data]


def test_a_repository_reads_as_its_folder_does(hub, tmp_path):
    hub.push(
        {"data/000.jsonl": rows([7]), "é +%#/a b.jsonl": rows([8]), "data/empty.jsonl": b""}, "refs/convert/parquet"
    )
    for read, path in [
        (fl.jsonl, ""),
        (fl.jsonl, "/data"),
        (fl.jsonl, "/*/00[13].jsonl"),
        (fl.files, "/data/004.jsonl"),
    ]:
        remote, local = read(hub.url + path, storage_options=hub.options), read(f"{tmp_path}/hub{path}")
        assert list(remote) == list(local)
        assert remote.source.fingerprint() == local.source.fingerprint()
    for revision in ("refs/convert/parquet", "refs%2Fconvert%2Fparquet", hub.branches["refs/convert/parquet"]):
        assert ids(fl.jsonl(f"{hub.url}@{revision}", storage_options=hub.options)) == [7, 8]
    named = [f"{hub.url}@refs/convert/parquet/data/{name}.jsonl" for name in ("000", "empty")]
    assert ids(fl.jsonl([*named, f"{hub.url}/data/000.jsonl"], storage_options=hub.options)) == [*range(10), 7]


def test_a_push_changes_neither_a_running_job_nor_the_cached_blocks(hub):
    old = hub.push({"new/a.jsonl": rows(range(10, 20))})
    data, files = (read(f"{hub.url}/new", storage_options=hub.options) for read in (fl.jsonl, fl.files))
    hub.push({"new/a.jsonl": rows(range(20, 31))})
    assert ids(data) == list(range(10, 20))
    assert files[0]["data"] == rows(range(10, 20))
    assert ids(fl.jsonl(f"{hub.url}/new", storage_options=hub.options)) == list(range(20, 31))
    hub.branches["main"] = old
    assert ids(fl.jsonl(f"{hub.url}/new", storage_options=hub.options)) == list(range(10, 20))


def test_worker_processes_read_their_ranks_commit(hub):
    hub.push({"new/a": b"old", "new/b": b"old", "new/list.txt": b"a 0\nb 1\n"})
    data = fl.file_list(f"{hub.url}/new/list.txt", storage_options=hub.options)
    hub.push({"new/a": b"new", "new/b": b"new"})
    script = "import pickle, sys; print([each['image'] for each in pickle.load(sys.stdin.buffer)])"
    run = subprocess.run([sys.executable, "-c", script], input=pickle.dumps(data), capture_output=True, timeout=100)
    assert run.stdout.strip() == b"[b'old', b'old']", run.stderr
    background.stop()
    hub.push({"new/c.jsonl": rows(range(4))})
    stream = fl.jsonl(f"{hub.url}/new/c.jsonl", storage_options=hub.options).stream(lanes=1).batch(4)
    hub.push({"new/c.jsonl": rows(range(5, 9))})
    assert batches(stream, workers=1, executor="process") == [[0, 1, 2, 3]]


def test_a_new_commit_keeps_the_keys_of_unchanged_files(hub, tmp_path):
    def make(**more):
        return fl.jsonl(f"{hub.url}/data", storage_options=hub.options, **more)

    fl.write_index(before := make(), tmp_path / "index.json")
    records = list(before)
    hub.push({"README.md": b"Changed."})
    hub.reset()
    assert list(after := make(index=tmp_path / "index.json")) == records
    assert after.source.stamp() == before.source.stamp() == "b1270ec2643f5452d085e0a1dabe7c7f"  # As in 0.1.0.
    assert not hub.downloaded


@pytest.mark.parametrize("kind", ["datasets", "buckets"])
def test_each_byte_is_downloaded_once(hub, monkeypatch, kind):
    monkeypatch.setattr("feedline._storage.remote.file.SEGMENT_BYTES", 20_000)
    hub.push({"big/a.txt.gz": (stored := gzip.compress(text := random.Random(0).randbytes(100_000).hex().encode()))})
    data = fl.lines(f"hf://{kind}/org/name/big", storage_options=hub.options)
    assert [record["text"] for record in data] == [text.decode()]
    background.stop()
    spans = [map(int, re.findall(r"\d+", part)) for part in hub.downloaded]
    assert sum(last + 1 - first for first, last in spans) == len(stored)


def test_a_change_shows_through_a_file_systems_cached_listing(hub):
    """The Hub's buckets have no commits, so they stand for any scheme of fsspec's."""
    hub.push({"new/a.jsonl": rows(range(10, 20))})
    sources = [read("hf://buckets/org/name/new", storage_options=hub.options) for read in (fl.jsonl, fl.files)]
    hub.push({"new/a.jsonl": rows(range(20, 31))})
    for data in sources:
        with pytest.raises(fl.DataError, match=r"a\.jsonl: the file has changed"):
            list(data)


def test_a_listing_goes_on_at_the_page_that_failed(hub):
    hub.faults.append(Fault(500, 2, lambda request: "cursor" in request.query))
    assert len(fl.files(hub.url, storage_options=hub.options)) == 5
    assert [request.query for request in hub.log if "/tree/" in request.path].count("recursive=true") == 1


def test_the_token_and_signed_redirects_are_sent_and_never_shown_or_stored(hub, cache, caplog):
    caplog.set_level("INFO")
    caplog.set_level("DEBUG", "feedline")
    data = fl.jsonl(hub.url, storage_options=hub.options)
    with fl.Loader(data.batch(5), workers=0) as loader:
        assert len(list(loader)) == 10
    assert {request.headers["authorization"] for request in hub.log} == {"Bearer SECRET-token"}
    background.stop()
    shown = [loader.state_dict(), *(path.read_bytes() for path in cache.rglob("*") if path.is_file())]
    hub.faults.append(Fault(403, 100, lambda request: "Signature" in request.query))
    with pytest.raises(fl.DataError, match=r"000\.jsonl: access is refused") as error:
        fl.files(hub.url, storage_options=hub.options)[0]
    assert "SECRET" not in str([*shown, caplog.text, *traceback.format_exception(error.value)])


def test_a_wrong_name_or_offline_mode_is_named_at_once(hub, monkeypatch):
    for url in ("hf://datasets/org/other/data", f"{hub.url}@v9/data"):
        with pytest.raises(fl.DataError, match="no such repository or revision"):
            fl.jsonl(url, storage_options=hub.options)
    assert hub.requests == 2
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(fl.DataError, match="offline mode"):
        fl.jsonl(hub.url, storage_options=hub.options)


@pytest.mark.parametrize(("read", "field"), [(fl.files, "data"), (fl.image_folder, "image")])
def test_a_worker_does_not_take_the_listing_of_a_later_commit(hub, read, field):
    hub.push({"new/cat/a.jpg": b"old"})
    for_a_worker = pickle.dumps(read(f"{hub.url}/new", storage_options=hub.options))
    hub.push({"new/cat/a.jpg": b"new"})
    assert read(f"{hub.url}/new", storage_options=hub.options)[0][field] == b"new"
    assert pickle.loads(for_a_worker)[0][field] == b"old"


def test_a_worker_refuses_a_buckets_later_listing_in_which_only_versions_differ(hub):
    hub.push({"new/a": b"old"})
    for_a_worker = pickle.dumps(fl.files("hf://buckets/org/name/new", storage_options=hub.options))
    hub.push({"new/a": b"new"})
    assert fl.files("hf://buckets/org/name/new", storage_options=hub.options)[0]["data"] == b"new"
    with pytest.raises(fl.DataError, match="has changed"):
        pickle.loads(for_a_worker)[0]
