"""What holds for every format, shown on lines."""

import gzip
import json
import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import zstandard

import feedline as fl
from feedline._sources.formats.lines import Lines
from feedline._storage import compression, decompressors, memory_cache, unpacked
from feedline._storage.array_file import ArrayFile, ArrayWriter
from tests.contract.file_pipelines import as_arrow, as_lines, as_parquet
from tests.sources.reading import records, write_files, written

PACKERS = [gzip.compress, zstandard.compress]


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE", str(folder := tmp_path_factory.mktemp("cache")))
    memory_cache.memory_cache.clear()
    return folder


@pytest.fixture
def unpackings(monkeypatch):
    """Makes chunks and windows tiny, and lists a file each time that it is unpacked."""
    for module, name, size in [(decompressors, "CHUNK", 64), (unpacked, "WINDOW", 512)]:
        monkeypatch.setattr(module, f"{name}_BYTES", size)
    files, unpack = [], decompressors.gzip
    monkeypatch.setitem(compression._DECOMPRESSORS, "gzip", lambda file, data: files.append(file) or unpack(file, data))
    return files


def numbers(source, ids):
    return [int(record["text"]) for record in source.read(np.array(ids))]


def chunks(folder, count, size):
    for part in range(count):
        written(folder, gzip.compress(as_lines(range(part * size, (part + 1) * size))), f"{part:03}.txt.gz")
    return folder


def test_a_folder_of_gzipped_chunks_has_a_true_length_and_is_left_as_it_was(tmp_path, cache):
    before = sorted(chunks(tmp_path, 5, 7).iterdir())
    source = fl.lines(tmp_path).source
    assert source.random_access_cost == "000.txt.gz is compressed"
    assert source.stamp()
    assert not list(cache.iterdir())
    assert source.block_starts().tolist() == [0, 7, 14, 21, 28, 35]
    assert source.locate(8) == f"{tmp_path}/001.txt.gz, line 2"
    assert sorted(tmp_path.iterdir()) == before
    assert sorted(path.suffix for path in (cache / "indexes").iterdir()) == [".arrays"]


def test_a_copy_maps_the_index_and_a_damaged_one_is_built_again(tmp_path, cache, monkeypatch):
    source = fl.lines(written(tmp_path, as_lines(range(5000)))).source
    assert len(source) == 5000
    assert len(pickled := pickle.dumps(source)) < 1000
    with monkeypatch.context() as patch:
        patch.setattr(Lines, "scan", None)
        assert numbers(pickle.loads(pickled), [4999]) == [4999]
    os.truncate(next(cache.glob("indexes/*.arrays")), 100)
    assert numbers(pickle.loads(pickled), [4999]) == [4999]


@pytest.mark.parametrize(
    "index",
    [
        b'{"arrays": []}',
        b"[" * 10**5,
        b'{"arrays": {"a": {"count": 99999999999999999999}}}',
        b'{"arrays": {"a": {"dtype": "<08"}}}',
    ],
    ids=len,
)
def test_an_array_file_with_a_damaged_index_passes_for_missing(tmp_path, index):
    with ArrayWriter(path := tmp_path / "a") as writer:
        writer.publish({})
    magic = path.read_bytes().partition(b"}}")[2][8:]
    path.write_bytes(index + len(index).to_bytes(8, "little") + magic)
    assert ArrayFile.open(path) is None


def test_a_published_index_may_be_laid_out_anew_but_not_lose_records(tmp_path):
    fl.write_index(fl.lines(path := written(tmp_path, "a\nb\n")), tmp_path / "index")
    index = json.loads((tmp_path / "index").read_text())
    assert len(fl.lines(path, index=written(tmp_path, json.dumps(index, indent=2).encode("utf-8-sig"), "neat"))) == 2
    index["files"][0]["blocks"][0][2] = 0
    with pytest.raises(fl.DataError, match="not an index, or a damaged one"):
        len(fl.lines(path, index=written(tmp_path, json.dumps(index), "damaged")))


def test_the_fingerprint_ignores_mounts_and_times_and_the_stamp_does_not(tmp_path):
    first = fl.lines(write_files(tmp_path / "a", "x/1.txt", "2.txt")).source
    second = fl.lines(shutil.copytree(tmp_path / "a", tmp_path / "b")).source
    assert first.fingerprint() == second.fingerprint()
    stamp = first.stamp()
    assert stamp == fl.lines(tmp_path / "a").source.stamp() != fl.jsonl(tmp_path / "a").source.stamp()
    written(tmp_path / "a", "2\ntxt", "2.txt")
    assert first.stamp() != stamp
    assert fl.lines(tmp_path / "a").source.fingerprint() != second.fingerprint()


@pytest.mark.parametrize(
    ("source", "encode"),
    [
        (fl.lines, as_lines),
        (fl.lines, lambda ids: zstandard.compress(as_lines(ids))),
        (fl.parquet, as_parquet),
        (fl.arrow, as_arrow),
    ],
)
def test_a_changed_file_is_an_error_and_never_a_wrong_record(tmp_path, source, encode):
    data = source(path := written(tmp_path, encode([1, 2])))
    old, status = data[0], path.stat()
    path.write_bytes(encode([2, 1]))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(fl.DataError, match="data: the file has changed"):
        data[0]
    assert source(path)[1] == old


def test_skip_errors_does_not_pass_a_file_that_is_gone(tmp_path, monkeypatch):
    monkeypatch.setattr("feedline._ops.skipping._BACKOFF", ())
    data = fl.lines(write_files(tmp_path, "a", "b"))
    assert len(data) == 2
    (tmp_path / "a").unlink()
    with pytest.raises(fl.DataError, match="a: the file has changed, or gone"):
        list(data.skip_errors())


def test_a_file_larger_than_the_cache_is_unpacked_once_when_read_in_order(tmp_path, cache, unpackings, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE_SIZE", "3kB")
    source = fl.lines(chunks(tmp_path, 2, 1000)).source
    assert len(source) == 2000
    unpackings.clear()
    memory_cache.memory_cache.clear()
    for start in range(0, 2000, 40):  # Workers overtake one another a little.
        for ids in (range(start + 20, start + 40), range(start, start + 20)):
            assert numbers(source, ids) == list(ids)
    assert len(unpackings) == 2
    assert [path.name for path in (cache / "blocks").iterdir()] == ["ledger"]


def test_a_shuffle_on_threads_reads_what_the_index_unpacked(tmp_path, unpackings):
    source = fl.lines(chunks(tmp_path, 3, 1000)).source
    assert len(source) == 3000
    unpackings.clear()
    batches = np.random.default_rng(0).permutation(3000).reshape(-1, 30).tolist()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda ids: numbers(source, ids), batches, timeout=60)) == batches
    assert not unpackings


def test_open_blocks_hold_no_files_open(tmp_path):
    source = fl.lines(chunks(tmp_path, 20, 300)).source
    before = psutil.Process().num_fds()
    for ids in np.random.default_rng(0).integers(6000, size=(30, 10)).tolist():
        assert numbers(source, ids) == ids
    assert psutil.Process().num_fds() <= before + 1  # One is the index.


@pytest.mark.usefixtures("settled")
@pytest.mark.parametrize("pack", PACKERS)
def test_a_truncated_or_damaged_file_is_an_error(tmp_path, pack):
    data = pack(as_lines(range(50_000)))
    for number, bad in enumerate([b"", data[:6], data[: len(data) // 2], data[:-1], data + data[:20], data + b"junk"]):
        with pytest.raises(fl.DataError, match=rf"{number}\.gz: .*(short|damaged)"):
            len(fl.lines(written(tmp_path, bad, f"{number}.gz")))


@pytest.mark.parametrize("pack", PACKERS)
def test_a_decompression_bomb_is_refused(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(compression, "ANY_RATIO_BYTES", 2 << 20)
    with pytest.raises(fl.DataError, match="more than 500 times its size"):
        len(fl.lines(written(tmp_path, pack(b"a" * (1 << 22)) * 1000)))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"\x04\x22\x4d\x18a", "packed with lz4"),
        (as_parquet([1]), "not a text file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
    ids=["lz4", "parquet", "pointer"],
)
def test_another_kind_of_file_is_named(tmp_path, data, message):
    with pytest.raises(fl.DataError, match=message):
        len(fl.lines(written(tmp_path, data)))


def test_a_folder_leaves_out_what_is_not_data_and_a_name_never_does(tmp_path, caplog):
    notes = ["_SUCCESS", "README.md", "LICENSE", "dataset_info.json", "a.txt.crc", "_temporary/0/c.txt"]
    write_files(tmp_path, "a.txt", "_b.en", *notes, "a.txt~", "~$a.txt", "a.txt:Zone.Identifier")
    for paths in (tmp_path, tmp_path / "*"):
        assert [record["text"] for record in fl.lines(paths)] == ["_b.en", "a.txt"]
    assert len(fl.lines([tmp_path / "*.md", tmp_path / "LICENSE"])) == 2
    assert not caplog.text

    written(tmp_path, "1", "c.JSONL")
    assert records(fl.jsonl(tmp_path).source) == [1]
    assert "left out 2 of 3 files, such as _b.en" in caplog.text


def test_no_data_is_an_error_at_the_call(tmp_path):
    write_files(tmp_path, "_SUCCESS")
    for paths, message in [(tmp_path / "*.csv", "matches no files"), (tmp_path, "only notes and markers")]:
        with pytest.raises(fl.DataError, match=message):
            fl.csv(paths)
