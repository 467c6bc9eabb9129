import gzip
import os
import struct
import tracemalloc

import numpy as np
import pytest

import feedline as fl
from tests.token_files.writing import ids_of, pair_bytes, write_pair, write_shards
from tests.tokens import random_documents

DOCUMENTS = random_documents(30)


def overwrite(path, at, content):
    with path.open("r+b") as file:
        file.seek(at)
        file.write(content)


@pytest.mark.parametrize("name", ["a.v1", "a.v1.bin", "a.v1.idx", "", "*", "a*", "*.bin", "*.idx"])
def test_a_pair_is_found_by_any_of_its_names(tmp_path, name):
    prefix = write_pair(tmp_path / "a.v1", DOCUMENTS)
    data = fl.megatron(tmp_path / name)
    assert ids_of(data) == DOCUMENTS
    assert data.source.fingerprint() == fl.megatron([prefix, f"{prefix}.idx"]).source.fingerprint()


@pytest.mark.parametrize(("gone", "left"), [("bin", "idx"), ("idx", "bin")])
@pytest.mark.parametrize("name", ["", "part-1", "part-1.{left}"])
def test_half_a_pair_is_an_error(tmp_path, name, gone, left):
    (write_shards(tmp_path, DOCUMENTS) / f"part-1.{gone}").unlink()
    with pytest.raises(fl.DataError, match=rf"part-1\.{gone}: no such file, and .*part-1\.{left} needs it"):
        fl.megatron(tmp_path / name.format(left=left))


@pytest.mark.parametrize(("dtype", "code"), [("float32", 6), ("float64", 7), ("uint32", 9), ("uint64", 10)])
def test_the_types_of_older_writers_are_read(tmp_path, dtype, code):
    data = fl.megatron(write_pair(tmp_path / "a", DOCUMENTS, dtype, code=code))
    assert repr(ids_of(data)) == repr(DOCUMENTS)


def test_fairseqs_index_has_a_document_for_each_sequence(tmp_path):
    index = write_pair(tmp_path / "a", DOCUMENTS, entries=[]).with_suffix(".idx")
    index.write_bytes(index.read_bytes()[:26] + index.read_bytes()[34:])
    assert ids_of(fl.megatron(index)) == DOCUMENTS


@pytest.mark.parametrize("sentence", [None, 2])
def test_empty_documents_and_files_keep_their_places(tmp_path, sentence):
    parts = [[], [[], []], [[], [5, 6, 7], [], [8], []], []]
    for number, documents in enumerate(parts):
        write_pair(tmp_path / str(number), documents, sentence=sentence)
    data = fl.megatron(tmp_path)
    assert ids_of(data) == ids_of(data.stream(lanes=1)) == parts[1] + parts[2]
    assert [row.tolist() for row in ids_of(data.pack(4))] == [[5, 6, 7, 8]]


@pytest.mark.parametrize("sentence", [None, 3])
def test_a_cut_bin_names_the_first_document_that_is_lost(tmp_path, sentence):
    path = write_pair(tmp_path / "a", DOCUMENTS, sentence=sentence).with_suffix(".bin")
    os.truncate(path, 2 * sum(map(len, DOCUMENTS[:17])) + 1)
    with pytest.raises(fl.DataError, match=r"a\.bin, document 17: cut short.*a\.idx describes"):
        len(fl.megatron(path))


def test_an_index_that_is_cut_anywhere_is_refused(tmp_path):
    path = write_pair(tmp_path / "a", DOCUMENTS[:3]).with_suffix(".idx")
    whole = path.stat().st_size
    for size in reversed(range(whole)):
        os.truncate(path, size)
        with pytest.raises(fl.DataError, match=r"a\.idx, document 2: cut" if size >= whole - 8 else r"a\.idx"):
            len(fl.megatron(path))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (pair_bytes(DOCUMENTS[:20])[1], r"a\.bin, document 19: more follows.*a\.idx"),
        (pair_bytes(DOCUMENTS * 2)[1], r"a\.bin, document 30: cut short.*a\.idx"),
        (pair_bytes(DOCUMENTS, "int32")[1], r"a\.bin, document \d+: cut short.* as int32"),
        (pair_bytes(DOCUMENTS, code=11)[1], r"a\.idx: .* type of token \(11\)"),
        (pair_bytes(DOCUMENTS, entries=[0] * 31)[1], r"a\.idx, document 29: "),
        (pair_bytes(DOCUMENTS)[1] + b"more", r"a\.idx: of the wrong size"),
        (gzip.compress(pair_bytes(DOCUMENTS)[1]), r"a\.idx: not a Megatron index.\nUnpack"),
        (b"TNTIDX\0\0" + bytes(99), "--dataset-impl mmap"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
    ],
    ids=range(9),
)
def test_an_index_of_other_data_is_refused(tmp_path, other, message):
    write_pair(tmp_path / "a", DOCUMENTS).with_suffix(".idx").write_bytes(other)
    with pytest.raises(fl.DataError, match=message):
        len(fl.megatron(tmp_path))


@pytest.mark.parametrize(("array", "width"), [(0, 4), (4 * 100, 8), (12 * 100, 8)], ids=["size", "offset", "entry"])
def test_a_damaged_entry_fails_its_documents_and_no_others(tmp_path, array, width):
    documents = random_documents(100)
    index = write_pair(tmp_path / "a", documents).with_suffix(".idx")
    overwrite(index, 34 + array + 7 * width, (1 << 20).to_bytes(width, "little"))
    write_pair(tmp_path / "b", [])
    data = fl.megatron(tmp_path)
    assert ids_of(data[8:]) == documents[8:]
    with pytest.raises(fl.DataError, match=r"a\.idx, document 7: its entries contradict"):
        data[7]
    with pytest.raises(fl.DataError, match=r"a\.idx, document [67]: "):
        len(data.pack(8))
    assert ids_of(data.stream(lanes=1).skip_errors()) == documents[: 6 + (array == 0)] + documents[8:]


def test_floats_that_are_no_ids_are_refused(tmp_path):
    data = fl.megatron(write_pair(tmp_path / "a", [[1, 2], [], [3.5, 4]], "float32"))
    with pytest.raises(fl.DataError, match=r"a\.bin, document 2: holds 3\.5"):
        list(data)


@pytest.mark.parametrize("suffix", [".bin", ".idx"])
def test_a_file_that_is_cut_while_it_is_mapped_raises(tmp_path, suffix):
    data = fl.megatron(prefix := write_pair(tmp_path / "a", DOCUMENTS))
    assert ids_of(data) == DOCUMENTS
    os.truncate(prefix.with_suffix(suffix), 0)
    with pytest.raises(fl.DataError, match=f"a{suffix}: the file has changed"):
        data[3]


def test_a_billion_documents_open_in_little_memory(tmp_path):
    """The files are holes, but for their ends. Only the last 100 documents, each of one token, can be read."""
    count, last = 10**9, np.arange(10**9 - 100, 10**9 + 1)
    (index := tmp_path / "a.idx").write_bytes(struct.pack("<9sQBQQ", b"MMIDIDX", 1, 8, count, count + 1))
    overwrite(index, 34 + 4 * last[0], np.ones(100, "<i4").tobytes())
    overwrite(index, 34 + 4 * count + 8 * last[0], (2 * last[:-1]).tobytes())
    overwrite(index, 34 + 12 * count + 8 * last[0], last.tobytes())
    (tmp_path / "a.bin").touch()
    overwrite(tmp_path / "a.bin", 2 * last[0], np.arange(100, dtype="<u2").tobytes())
    assert fl.megatron(write_pair(tmp_path / "b", DOCUMENTS))[0]  # Imports what it needs.
    tracemalloc.start()
    try:
        data = fl.megatron(index)
        assert (len(data), ids_of(data[-2:])) == (count, [[98], [99]])
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


def test_more_files_than_stay_mapped_are_read(tmp_path, monkeypatch):
    monkeypatch.setattr("feedline._sources.tokens.files._MOST_OPEN", 2)
    for number, document in enumerate(DOCUMENTS):
        write_pair(tmp_path / f"{number:02}", [document])
    data = fl.megatron(tmp_path)
    assert [data[number]["input_ids"] for number in range(30)] == DOCUMENTS
    with open("/proc/self/maps") as maps:
        assert 0 < sum(str(tmp_path) in line and ".bin" in line for line in maps) <= 3
