"""`feedline cache verify`."""

import json
import os
import shutil

import numpy as np
import pyarrow as pa
import pytest

import feedline as fl
from feedline._cache import chunk_file
from feedline._cache.pass_work import Read
from feedline._storage import array_file, block_cache
from feedline._storage.checksum import Verdict
from tests.test_stored_formats import FIXTURE, everything, pretend_nothing_has_moved, use_cache_of

pytestmark = pytest.mark.skipif(not os.path.isdir("/proc/self/cwd"), reason="needs /proc")


@pytest.fixture
def stored(tmp_path, monkeypatch):
    pretend_nothing_has_moved(shutil.copytree(FIXTURE, tmp_path, dirs_exist_ok=True), monkeypatch)
    return tmp_path / "cache"


def files_in(cache):
    return sorted(path for path in cache.rglob("*") if path.is_file() and path.name != "ledger")


def flip(path, byte, bit=0):
    with open(path, "r+b") as file:
        value = file.read()[byte]
        file.seek(byte)
        file.write(bytes([value ^ 1 << bit]))


@pytest.mark.slow
def test_a_flipped_bit_in_any_file_is_found_and_removed_and_built_again(stored, report, text, monkeypatch):
    use_cache_of("stored-2", stored.parent, "nfs", monkeypatch)
    assert "0 damaged files, and 0 items checked only in structure" in text("cache", "verify")
    for path in files_in(stored):
        flip(path, 3)
        assert str(path) in report("cache", "verify", "--dry-run", status=1)["damaged"]
        flip(path, 3)
    for path in (paths := files_in(stored)):
        flip(path, path.stat().st_size // 2)
    assert report("cache", "verify", status=1)["damaged"] == sorted(map(str, paths))
    assert files_in(stored) == []
    # Worker processes would see the real file times, so the filter must run here.
    monkeypatch.setattr("feedline._engine.workers.Workers.see_our_code", lambda _: False)
    assert everything() == json.loads((FIXTURE / "records.json").read_text())
    assert report("cache", "verify")["without_checksum"] == []


@pytest.mark.slow
def test_only_the_damaged_chunk_of_a_cache_is_built_again(tmp_path, text):
    def records():
        return list(fl.sequence(range(64)).cache(tmp_path, "1"))

    assert records() == list(range(64))
    damaged, *others = sorted(tmp_path.glob("*/*.arrow"))
    before = [path.stat().st_ino for path in others]
    flip(damaged, damaged.read_bytes().index(np.arange(16).tobytes()), bit=6)
    assert records()[0] == 64
    assert f"Damaged, and removed: {damaged}" in text("cache", "verify", "--dir", tmp_path, status=1)
    assert records() == list(range(64))
    assert [path.stat().st_ino for path in others] == before


def test_items_of_the_first_release_are_said_to_be_checked_only_in_structure(stored, report, text):
    before, found = files_in(stored), report("cache", "verify")
    assert found["without_checksum"] == [
        item for item in report("cache", "list")["entries"] if item["kind"] != "blocks"
    ]
    assert "Only their structure was checked" in text("cache", "verify")
    assert files_in(stored) == before

    block, chunk, index = (min(stored.glob(pattern)) for pattern in ("blocks/0*", "caches/*/*.arrow", "indexes/*"))
    flip(block, 0)
    flip(chunk, chunk.stat().st_size - 1)
    index.write_bytes(index.read_bytes()[:-1])
    assert report("cache", "verify", status=1)["damaged"] == list(map(str, (block, chunk, index)))


def test_each_machines_blocks_are_listed_and_pruned_by_name(stored, report, monkeypatch):
    use_cache_of("stored-2", stored.parent, "nfs", monkeypatch)
    shutil.copytree(stored / "blocks/host-host", stored / "blocks/host-host2")
    assert [item["name"] for item in report("cache", "prune", "host-host")["entries"]] == ["host-host"]
    assert {path.parent.name for path in files_in(stored / "blocks")} == {"host-host2"}


@pytest.mark.slow
def test_no_single_flipped_bit_passes(tmp_path):
    with array_file.ArrayWriter(arrays := tmp_path / "a.arrays") as writer:
        writer.append("values", np.arange(4))
        writer.publish({})
    (chunk := tmp_path / "a.arrow").write_bytes(chunk_file.encode([Read([[1, 2]], np.arange(1), range(1), str)]))
    assert pa.ipc.open_file(chunk).read_all()[0].to_pylist() == [[1, 2]]
    with block_cache.entry(("key",), lambda sink: sink.write(b"bytes")) as entry:
        block = shutil.copy(entry.path, tmp_path / "block")
    for path, verify in ((arrays, array_file.verify), (chunk, chunk_file.verify), (block, block_cache.verify)):
        assert verify(path) is Verdict.INTACT
        for byte, bit in np.ndindex(path.stat().st_size, 8):
            flip(path, byte, bit)
            assert verify(path) is Verdict.DAMAGED, (path.name, byte, bit)
            flip(path, byte, bit)
