"""The block cache under loaders: shared, bounded, and filled ahead of the plan."""

import gzip
import json
import os
import re
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress

import pytest

import feedline as fl
from feedline._storage.background import background
from tests.contract.file_pipelines import as_tar
from tests.remote.corpora import batches, go_cold, write_corpus
from tests.remote.servers import Fault

pytestmark = pytest.mark.slow

READER = """if True:
    import json, sys, feedline as fl
    data = fl.jsonl(sys.argv[1], storage_options=json.loads(sys.argv[2])).shuffle(window=2, lanes=2).stream().batch(10)
    print(flush=True), sys.stdin.read()
    print([batch["id"].tolist() for batch in fl.Loader(data, workers=0)])
"""


def windowed(paths, options=None, **shape):
    return fl.jsonl(paths, storage_options=options).shuffle(**{"window": 2, "lanes": 2, **shape})


def readers(stack, count, url, options):
    """Processes that start reading together."""
    command, env = [sys.executable, "-c", READER, url, json.dumps(options)], os.environ | {"LOCAL_RANK": "0"}
    started = [subprocess.Popen(command, env=env, stdin=-1, stdout=-1, text=True) for _ in range(count)]
    for process in started:
        stack.enter_context(process)
        stack.callback(process.kill)
    for process in started:
        process.stdout.readline()
    for process in started:
        process.stdin.close()
    return started


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def disk_bytes(cache):
    sizes = {}
    for path in cache.glob("blocks/*"):
        with suppress(FileNotFoundError):
            status = path.stat()
            sizes[status.st_ino] = status.st_size
    return sum(sizes.values())


def test_eight_processes_on_a_cold_cache_fetch_each_block_once(tmp_path, s3, proxy, options):
    url, proxy.latency = s3.upload(write_corpus(tmp_path, 8, pack=gzip.compress, suffix=".jsonl.gz")), 0.02
    with ExitStack() as stack:
        printed = [json.loads(process.stdout.read()) for process in readers(stack, 8, url, options)]
    assert printed == [batches(windowed(tmp_path).stream().batch(10))] * 8
    assert list(Counter(proxy.reads).values()) == [1] * 8


def test_disk_stays_bounded_when_a_reader_is_killed(tmp_path, s3, proxy, options, cache, monkeypatch):
    url = s3.upload(write_corpus(tmp_path, 20, 100, padding=1000))
    expected = batches(windowed(tmp_path).stream().batch(10))
    go_cold(monkeypatch, cache := cache / "bounded")
    monkeypatch.setenv("FEEDLINE_CACHE_SIZE", str(limit := 8 * (tmp_path / "000.jsonl").stat().st_size))
    proxy.faults.append(stall := Fault("stall"))
    with ExitStack() as stack:
        readers(stack, 1, url, options)
        until(lambda: not stall.times)
    assert list(cache.glob("blocks/*.partial"))
    found, most = [], 0
    for batch in fl.Loader(windowed(url, options).stream().batch(10), workers=0):
        found.append(batch["id"].tolist())
        most = max(most, disk_bytes(cache))
    assert found == expected
    assert limit / 2 < most <= limit
    background.stop()
    assert not list(cache.glob("blocks/*.partial"))


@pytest.mark.parametrize("is_stream", [False, True])
@pytest.mark.parametrize("is_remote", [False, True])
def test_windows_that_cannot_fit_are_an_error_that_gives_the_size(
    tmp_path, s3, options, monkeypatch, is_stream, is_remote
):
    write_corpus(tmp_path, 8, 100, padding=1000, pack=bytes if is_remote else gzip.compress)
    data = windowed(s3.upload(tmp_path) if is_remote else tmp_path, options)
    data = (data.stream() if is_stream else data).batch(10)
    monkeypatch.setenv("FEEDLINE_CACHE_SIZE", "300kB")
    with pytest.raises(fl.DataError, match=r"(?s)2 lanes of 2 blocks open.* about 40\d\S*kB.*lanes=.*window=") as error:
        batches(data)
    assert batches(data, shard=(0, 2))  # A machine with half of the lanes.
    monkeypatch.setenv("FEEDLINE_CACHE_SIZE", re.search(r"SIZE to (\S+),", str(error.value))[1])
    assert {id for batch in batches(data) for id in batch} == set(range(800))


def test_one_tar_is_read_by_four_ranks_with_two_workers_each(s3, proxy, options):
    s3.put(url := f"{s3.upload()}/one.tar", as_tar(range(64)))
    data, keys = fl.tar(url, storage_options=options).shuffle(window=2, lanes=8).stream().batch(16), []

    def rank(index):
        with fl.Loader(data, shard=(index, 4), steps=4, workers=2) as loader:
            keys.extend(int(key) for batch in loader for key in batch["__key__"])

    ranks = [threading.Thread(target=rank, args=(index,), daemon=True) for index in range(4)]
    for thread in ranks:
        thread.start()
    until(lambda: not any(thread.is_alive() for thread in ranks))
    assert sorted(keys) == list(range(64))
    assert len(proxy.reads) == 1


@pytest.mark.parametrize("is_mixed", [False, True])
def test_a_loader_fetches_ahead_of_its_plan(tmp_path, s3, proxy, options, monkeypatch, is_mixed):
    url = s3.upload(write_corpus(tmp_path / "data", 30, 2))
    rows, files = fl.jsonl(url, storage_options=options), fl.files(url, storage_options=options)
    assert len(rows) == 60
    for name, data, step in [("rows", rows, 2), ("files", files, 1)]:
        go_cold(monkeypatch, tmp_path / name)
        proxy.reset()
        data = fl.mix({"remote": data}, size=len(data)) if is_mixed else data
        with fl.Loader(data.batch(step), workers=0) as loader:
            next(iter(loader))
            until(lambda: len(proxy.reads) >= 16)
        assert len(proxy.reads) < 20


def test_local_data_is_never_prefetched(tmp_path, monkeypatch):
    monkeypatch.setattr("feedline._indexed.feed.prefetched", None)
    assert len(batches(fl.mix({"a": windowed(write_corpus(tmp_path, 2))}, size=20).batch(10))) == 2
