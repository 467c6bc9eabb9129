"""bzip2, xz and zip."""

import bz2
import gzip
import lzma
import tracemalloc
import zipfile
from functools import partial

import pytest

import feedline as fl
from feedline._storage import compression, decompressors
from tests.contract.file_pipelines import as_csv, as_jsonl, as_lines, as_parquet, as_tar
from tests.sources.packing import archive, zipped
from tests.sources.reading import assert_reads, written

pytestmark = pytest.mark.usefixtures("settled")

STREAMS = {"bzip2": partial(bz2.compress, compresslevel=1), "xz": partial(lzma.compress, preset=0)}
ZIPS = {
    f"zip {name}": partial(zipped, method=getattr(zipfile, f"ZIP_{name}")) for name in ("DEFLATED", "BZIP2", "LZMA")
}
PACKERS = STREAMS | ZIPS
TEXT = as_lines(range(300))


def texts(path):
    return [record["text"] for record in fl.lines(path)]


@pytest.mark.parametrize("kind", ["bzip2", "xz", "zip DEFLATED"])
def test_every_format_reads_as_it_does_unpacked(tmp_path, kind):
    formats = [(fl.lines, as_lines), (fl.jsonl, as_jsonl), (fl.csv, as_csv), (fl.tar, as_tar), (fl.parquet, as_parquet)]
    for source, encode in formats:
        plain = source(written(tmp_path, data := encode(range(9)), encode.__name__))
        assert_reads(source(written(tmp_path, PACKERS[kind](data), f"{encode.__name__}.packed")), list(plain))


@pytest.mark.parametrize("kind", STREAMS)
@pytest.mark.parametrize("size", [1, 7, 1 << 16])
def test_all_streams_of_a_file_are_read(tmp_path, monkeypatch, kind, size):
    monkeypatch.setattr(decompressors, "_READ_BYTES", size)
    monkeypatch.setattr(decompressors, "CHUNK_BYTES", 3)
    pack = STREAMS[kind]
    data = pack(b"") + pack(b"one\ntw") + bytes(8) + pack(b"o\nthree\n") + bytes(4)
    assert texts(written(tmp_path, data)) == ["one", "two", "three"]


@pytest.mark.parametrize("kind", PACKERS)
def test_a_cut_or_damaged_file_is_refused(tmp_path, kind):
    data = PACKERS[kind](TEXT)
    assert texts(written(tmp_path, data)) == TEXT.decode().split()
    bad = [data[:20], data[:-1], data[:80] + bytes([data[80] ^ 1]) + data[81:]]
    bad += [data + data[:30], data + b"?" + data[1:]] * (kind in STREAMS)
    for number, content in enumerate(bad):
        with pytest.raises(fl.DataError, match=f"bad-{number}: the .* (damaged|cut short)"):
            len(fl.lines(written(tmp_path, content, f"bad-{number}")))


def test_a_zips_folders_and_litter_are_not_its_files(tmp_path):
    litter = dict.fromkeys(["set/", "__MACOSX/set/._a.txt", "set/.DS_Store", "set\\Thumbs.db"], b"\0\0")
    assert texts(written(tmp_path, archive(litter | {"../set/a.txt": "é\n".encode("utf-16")}))) == ["é"]


def with_field(data, offset, value):
    """Changes a byte of the central directory's entry."""
    at = data.index(b"PK\x01\x02") + offset
    return data[:at] + bytes([value]) + data[at + 1 :]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (archive({"train.csv": b"a", "te\x1bst.csv": b"b"}), r"holds 2 files \(train.csv, te\\x1bst.csv\)"),
        (archive({}), "holds no file"),
        (with_field(zipped(TEXT), 8, 1), "is encrypted"),
        (with_field(zipped(TEXT), 10, 9), "Deflate64"),
    ],
    ids=["several", "none", "encrypted", "method"],
)
def test_a_zip_that_is_not_read_says_why(tmp_path, data, message):
    with pytest.raises(fl.DataError, match=f"data: the zip .*{message}"):
        len(fl.lines(written(tmp_path, data)))


@pytest.mark.slow
@pytest.mark.parametrize("kind", PACKERS)
def test_a_bomb_is_refused_before_it_fills_memory(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(compression, "ANY_RATIO_BYTES", 1 << 20)
    monkeypatch.setattr(compression, "MAX_RATIO", 10)
    data = fl.lines(written(tmp_path, PACKERS[kind](b"a" * (24 << 20))))
    tracemalloc.start()
    try:
        with pytest.raises(fl.DataError, match="more than 10 times its size"):
            len(data)
        assert kind == "zip LZMA" or tracemalloc.get_traced_memory()[1] < 12 << 20  # That unpacks 4 kB at a time.
    finally:
        tracemalloc.stop()


def test_a_folder_keeps_the_records_that_it_had_before_these_were_read(tmp_path, caplog):
    for name, pack in [("b.csv.bz2", bz2.compress), ("c.csv.zip", zipped), ("notes.pdf", bytes)]:
        written(tmp_path, pack(f"name\n{name[0]}\n".encode()), name)
    assert [row["name"] for row in fl.csv(tmp_path)] == ["b", "c"]
    assert "left out 1 of 3 files, such as notes.pdf" in caplog.text
    written(tmp_path, gzip.compress(b"name\nd\n"), "d.csv.gz")
    assert [row["name"] for row in fl.csv(tmp_path)] == ["d"]
    assert "left out 2 of 4 files, such as b.csv.bz2: bzip2, xz and zip" in caplog.text
    assert [row["name"] for row in fl.csv(tmp_path / "*.csv.*")] == ["b", "c", "d"]


def test_a_download_beside_its_unpacked_file_gets_a_warning(tmp_path, caplog):
    written(tmp_path, b"a\n", "a.txt")
    written(tmp_path, lzma.compress(b"b\n"), "b.txt.xz")
    assert (texts(tmp_path), caplog.text) == (["a", "b"], "")
    written(tmp_path, zipped(b"a\n"), "a.zip")
    assert texts(tmp_path) == ["a", "a", "b"]
    assert "such as a.zip, seem to be packed copies" in caplog.text
