"""The same files give the same records, blocks, order and fingerprints on a disk and in a bucket."""

import gzip
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl
from feedline._sources.formats import lines, parquet
from feedline._storage.remote import file as remote_file
from tests.contract.file_pipelines import as_arrow, as_csv, as_jsonl, as_lines, as_parquet, as_tar, shards
from tests.remote.corpora import batches, write_corpus
from tests.sources.reading import write_files, written

pytestmark = pytest.mark.slow

FORMATS = [
    (fl.lines, as_lines),
    (fl.jsonl, as_jsonl),
    (fl.csv, as_csv),
    (fl.parquet, as_parquet),
    (fl.arrow, as_arrow),
    (fl.tar, as_tar),
]


def streamed(data, lanes=4):
    loader = fl.Loader(data.shuffle(3, window=2, lanes=lanes).stream().batch(lanes, collate=list), workers=0)
    return [record for batch in loader for record, valid in zip(batch["data"], batch["valid"], strict=True) if valid]


def assert_same(remote, local):
    assert list(remote) == list(local) != []
    assert remote.source.fingerprint() == local.source.fingerprint()


@pytest.mark.parametrize(("source", "encode"), FORMATS)
def test_every_format_reads_as_on_a_disk(tmp_path, s3, options, monkeypatch, source, encode):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 40)
    monkeypatch.setattr(parquet, "SLICE_BYTES", 300)
    monkeypatch.setattr(remote_file, "SEGMENT_BYTES", 5000)
    folder = shards(tmp_path, 60, encode)
    local, remote = source(folder), source(s3.upload(folder), storage_options=options)
    assert streamed(remote) == streamed(local)
    assert sorted(map(repr, streamed(remote))) == sorted(map(repr, local))
    assert_same(remote, local)
    assert remote.source.block_starts().tolist() == local.source.block_starts().tolist()
    assert list(remote.shuffle(1, window=2, lanes=4)) == list(local.shuffle(1, window=2, lanes=4))
    assert remote.source.locate(17).rpartition("/")[2] == local.source.locate(17).rpartition("/")[2]


def test_files_images_and_lists_read_as_on_a_disk(tmp_path, s3, options):
    names = ["a/1.jpg", "a/deep/é 2%41#+.png", "a-b/3.JPG", "b/4.jpg", "b/notes.txt", "b/.DS_Store", ".git/5.jpg"]
    written(write_files(tmp_path, *names), "b/4.jpg 1\n./a/1.jpg 0\n", "list.txt")
    written(tmp_path, "", "b/nothing")
    (tmp_path / "a-empty").mkdir()
    url = s3.upload(tmp_path)
    for marker in ("", "a/", "a/deep/", "a-empty/"):
        s3.put(f"{url}/{marker}", b"")
    for path in ("", "/", "/a", "/*/*.jpg", "/**/*.png", "/?/**", "/b/4.jpg", "/b/nothing", "/b/.DS*"):
        assert_same(fl.files(url + path, storage_options=options), fl.files(f"{tmp_path}{path}"))
    assert_same(
        fl.files([f"{url}/b/4.jpg", f"{url}/a"], storage_options=options),
        fl.files([tmp_path / "b/4.jpg", tmp_path / "a"]),
    )
    images = fl.image_folder(url, storage_options=options)
    assert_same(images, fl.image_folder(tmp_path))
    assert images.source.classes == ["a", "a-b", "a-empty", "b"]
    for path, root in [(f"{url}/list.txt", None), (tmp_path / "list.txt", url), (f"{url}/list.txt", tmp_path)]:
        assert_same(fl.file_list(path, root, storage_options=options), fl.file_list(tmp_path / "list.txt"))


def test_a_source_that_is_made_again_sees_the_bucket_as_it_is(tmp_path, s3, options):
    url = s3.upload(write_files(tmp_path, "a"))
    before = fl.files(url, storage_options=options)
    stamp = before.source.stamp()
    assert before[0]["data"] == b"a"
    s3.put(f"{url}/a", b"b")
    after = fl.files(url, storage_options=options)
    assert after[0]["data"] == b"b"
    assert after.source.stamp() != stamp


def test_a_url_that_names_nothing_is_an_error_at_the_call(tmp_path, s3, options):
    url = s3.upload(write_files(tmp_path, "a.txt"))
    for path, message in [
        ("/b", "no such object"),
        ("/*.csv", "matches no files"),
        ("/a.txt?sig=1", "may have a query"),
    ]:
        with pytest.raises(fl.DataError, match=message):
            fl.lines(url + path, storage_options=options)


def test_workers_in_processes_give_the_same_batches(tmp_path, s3, options):
    folder = write_corpus(tmp_path, 6, pack=gzip.compress, suffix=".jsonl.gz")
    local, remote = (
        data.shuffle(window=2, lanes=2).stream().batch(10)
        for data in (fl.jsonl(folder), fl.jsonl(s3.upload(folder), storage_options=options))
    )
    assert batches(remote, workers=2) == batches(local)


def test_only_the_parquet_columns_asked_for_are_fetched(s3, proxy, options):
    rng, url = np.random.default_rng(0), s3.upload()
    wide = pa.table({"a": range(40), "blob": [rng.bytes(100_000) for _ in range(40)], "b": [{"c": 1}] * 40})
    pq.write_table(wide, file := io.BytesIO(), row_group_size=10)
    s3.put(f"{url}/wide.parquet", file.getvalue())
    assert list(fl.parquet(url, ["b", "a"], storage_options=options)) == wide.select(["b", "a"]).to_pylist()
    assert proxy.bytes < 100_000


def test_a_block_of_a_large_file_costs_little_more_than_its_bytes(tmp_path, s3, proxy, options, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 2 << 20)
    url = s3.upload(write_corpus(tmp_path, 1, 8000, padding=1000))
    blocks = fl.jsonl(url, storage_options=options).source.unindexed()
    rows = blocks.read((2 << 32) + np.arange(blocks.count(2)))
    assert len(rows) > 2000
    assert "".join(json.dumps(row) + "\n" for row in rows) in (tmp_path / "000.jsonl").read_text()
    assert proxy.bytes < 1.07 * lines.BLOCK_BYTES
