"""A format's sidecar files, shown with a format whose .idx file holds the offsets of the records in its .bin file."""

import json
import pickle
from dataclasses import dataclass
from itertools import accumulate

import pytest

import feedline as fl
from feedline._pickling import without_cached
from feedline._sources.formats.format import Format, Found, cut_out
from feedline._sources.indexed import IndexedSource

RECORDS = [b"ab", b"cde", b"f", b"gh"]


@dataclass(frozen=True)
class Pairs(Format):
    tag = "Pairs"
    suffixes = (".bin",)

    def sidecars(self, path):
        return [path.rpartition(".")[0] + ".idx"]

    def random_access_cost(self, file):
        return None

    def unpacked_bytes(self, file):
        return 0

    def scan(self, block):
        [index] = block.file.sidecars
        offsets = json.loads(index.read(0, index.size))
        yield Found.at(offsets[:-1], offsets[1:], 0, lines=0)

    def read(self, block, rows, spans):
        return cut_out(block.file, spans, 100)


def pairs(paths, **options):
    return fl.Dataset(IndexedSource(Pairs(), paths, **options))


def write_pairs(folder):
    folder.mkdir()
    for name, records in {"x": RECORDS[:2], "y": RECORDS[2:]}.items():
        (folder / f"{name}.bin").write_bytes(b"".join(records))
        (folder / f"{name}.idx").write_text(json.dumps([0, *accumulate(map(len, records))]))
    return folder


@pytest.fixture
def folder(tmp_path):
    return write_pairs(tmp_path / "data")


@pytest.mark.parametrize("names", [[""], ["*.bin"], ["[xy].*"], ["x.bin", "y.bin"], ["x.idx", "x.bin", "y.*"]])
def test_sidecars_are_found_and_not_taken_for_data(folder, names, caplog):
    data = pairs([folder / name for name in names])
    assert list(data) == list(data.stream(lanes=1)) == list(pickle.loads(pickle.dumps(data))) == RECORDS
    assert "left out" not in caplog.text


def test_a_missing_sidecar_is_named_with_its_data_file(folder):
    (folder / "y.idx").unlink()
    with pytest.raises(fl.DataError, match=r"y\.idx: no such file, and .*y\.bin needs it"):
        pairs(folder)


def test_a_changed_sidecar_changes_the_stamp_and_rebuilds_the_index(folder):
    data = pairs(folder)
    assert list(data) == RECORDS
    stamp = data.source.stamp()
    (folder / "x.idx").write_text("[0, 4, 5]")
    assert stamp not in (data.source.stamp(), pairs(folder).source.stamp())
    assert list(pairs(folder)) == list(pairs(folder).stream(lanes=1)) == [b"abcd", b"e", *RECORDS[2:]]


def test_a_published_index_notices_a_changed_sidecar(folder, tmp_path):
    fl.write_index(pairs(folder), index := tmp_path / "index.json")
    assert list(pairs(folder, index=index)) == RECORDS
    (folder / "x.idx").write_text("[0, 5]")
    with pytest.raises(fl.DataError, match=r"x\.idx has changed"):
        len(pairs(folder, index=index))


def test_a_file_without_sidecars_keeps_the_attributes_that_key_caches(folder):
    [file] = fl.lines(folder / "x.idx").source.file_set.files
    assert list(without_cached(file)) == ["path", "size", "stamp"]
    assert file.identity == (file.path, file.stamp)
