import gzip
import io
import pickle

import numpy as np
import pytest

import feedline as fl
from tests.token_files.writing import ids_of, joined, llm_c_bytes, pair_bytes
from tests.tokens import EOS, random_documents

DOCUMENTS = [[100 * token for token in each] + [EOS] for each in random_documents(30)] + [[EOS], [40_000, EOS]]
TOKENS = joined(DOCUMENTS)


def npy_bytes(array, version=None):
    np.lib.format.write_array(file := io.BytesIO(), array, version)
    return file.getvalue()


FILES = {
    "nanoGPT": ("a.bin", TOKENS.tobytes(), None),
    "bare uint32": ("a.bin", TOKENS.astype("<u4").tobytes(), np.uint32),
    "bare, named .npy": ("a.npy", TOKENS.tobytes(), "uint16"),
    "llm.c": ("a.bin", llm_c_bytes(TOKENS), None),
    "llm.c for Llama": ("a.bin", llm_c_bytes(TOKENS.astype("<u4")), None),
    ".npy": ("a.npy", npy_bytes(TOKENS), "uint16"),
    ".npy version 3": ("a.npy", npy_bytes(TOKENS.astype("<i8"), (3, 0)), None),
    "big-endian": ("a.npy", npy_bytes(TOKENS.astype(">i4")), None),
    "floats": ("a.npy", npy_bytes(TOKENS.astype(float)), None),
}


@pytest.mark.parametrize("kind", FILES)
def test_a_file_is_read_as_documents_or_as_rows(tmp_path, kind):
    name, content, dtype = FILES[kind]
    (tmp_path / name).write_bytes(content)
    assert repr(ids_of(fl.tokens(tmp_path, dtype, eos=EOS))) == repr(DOCUMENTS)
    rows, count = fl.tokens(tmp_path, dtype, length=50), len(TOKENS) // 50
    assert ids_of(rows) == TOKENS[: 50 * count].reshape(count, 50).tolist()
    batch = rows.batch(count, collate=fl.Pad(0))[0]["input_ids"], rows.batch(count)[0]["input_ids"]
    assert [(each.dtype, each.tolist()) for each in batch] == [(np.int64, ids_of(rows))] * 2


def test_a_table_has_rows_of_its_own(tmp_path):
    np.save(path := tmp_path / "a.npy", table := np.arange(24).reshape(4, 6))
    assert ids_of(fl.tokens(path)) == table.tolist()
    assert ids_of(fl.tokens(path, length=3)) == table.reshape(8, 3).tolist()


def test_a_files_last_document_needs_no_eos(tmp_path):
    for name, tokens in {"a": [35615, 0, 0, 7, 8], "b": [], "c": [9, 0]}.items():  # 35615 is also gzip's mark.
        np.array(tokens, "<u2").tofile(tmp_path / f"{name}.bin")
    assert ids_of(fl.tokens(tmp_path, eos=0)) == [[35615, 0], [0], [7, 8], [9, 0]]


def test_the_scan_for_documents_is_made_once_for_each_version_of_a_file(tmp_path, monkeypatch):
    TOKENS.tofile(path := tmp_path / "a.bin")
    assert len(fl.tokens(path, eos=EOS)) == len(DOCUMENTS)
    with monkeypatch.context() as patch:
        patch.delattr("feedline._sources.tokens.flat._Ended._scan")
        assert ids_of(fl.tokens(path, eos=EOS)) == DOCUMENTS
    joined(DOCUMENTS[5:]).tofile(path)
    assert ids_of(fl.tokens(path, eos=EOS)) == DOCUMENTS[5:]


BAD = {
    "uint32 as uint16": ("a.bin", (TOKENS.astype("<u4") * 3).tobytes(), {}, "every other token is 0"),
    "int64 as uint16": ("a.bin", TOKENS.astype("<i8").tobytes(), {}, "every other token is 0"),
    "uint16 as uint32": ("a.bin", TOKENS[:100].tobytes(), {"dtype": "uint32"}, "token 0 is .* in no vocabulary"),
    "uint16 as int16": ("a.bin", TOKENS.tobytes(), {"dtype": "int16"}, "is -25536"),
    "half a token": ("a.bin", TOKENS.tobytes()[:21], {}, r"a\.bin, token 10: .* no whole number"),
    "another eos": ("a.bin", TOKENS.tobytes(), {"eos": 128_001}, "none of its .* tokens is 128001"),
    "no eos or length": ("a.npy", npy_bytes(TOKENS), {"eos": None}, "Pass eos= .* or length="),
    "another type": ("a.npy", npy_bytes(TOKENS), {"dtype": "int32"}, "header says uint16, and dtype= is int32"),
    "no header": ("a.npy", TOKENS.tobytes(), {}, "has no .npy header"),
    "a cut table": ("a.npy", npy_bytes(TOKENS[:60].reshape(6, 10))[:-21], {}, r"a\.npy, row 4: cut short"),
    "two arrays": ("a.npy", npy_bytes(TOKENS) * 2, {}, "more follows its array"),
    "a cut header": ("a.npy", npy_bytes(TOKENS)[:40], {}, "header is damaged or cut short"),
    "three dimensions": ("a.npy", npy_bytes(np.ones((2, 2, 2), int)), {}, r"shape \(2, 2, 2\)"),
    "by column": ("a.npy", npy_bytes(np.ones((2, 3), int).T), {}, "column by column"),
    "embeddings": ("a.npy", npy_bytes(np.array([[1, 2], [3, np.nan]])), {"eos": None}, r"a\.npy, row 1: holds nan"),
    "cut llm.c": ("a.bin", llm_c_bytes(TOKENS)[:1044], {}, r"a\.bin, token 10: cut short"),
    "llm.c's weights": ("a.bin", np.array([20240520, 3] * 200, "<i4").tobytes(), {}, r"unknown version \(3\)"),
    "gzip": ("a.bin", gzip.compress(TOKENS.tobytes()), {}, "packed with gzip"),
    "an index": ("a.idx", pair_bytes(DOCUMENTS)[1], {}, r"Read it with megatron\(\)"),
}


@pytest.mark.parametrize("kind", BAD)
def test_a_file_that_cannot_be_read_right_is_refused(tmp_path, kind):
    name, content, options, message = BAD[kind]
    (tmp_path / name).write_bytes(content)
    with pytest.raises(fl.DataError, match=message) as raised:
        list(fl.tokens(tmp_path / name, **{"eos": EOS} | options))
    assert str(raised.value).startswith(str(tmp_path / name))


def test_objects_are_never_unpickled(tmp_path, monkeypatch):
    np.save(path := tmp_path / "a.npy", np.array(DOCUMENTS, object))
    monkeypatch.delattr(pickle, "load")
    with pytest.raises(fl.DataError, match=r"a\.npy: holds Python objects"):
        len(fl.tokens(path, eos=EOS))


@pytest.mark.parametrize("options", [{"eos": 1, "length": 2}, {"length": 0}, {"eos": -1}, {"dtype": object}])
def test_wrong_arguments_are_refused_at_the_call(tmp_path, options):
    TOKENS.tofile(tmp_path / "a.bin")
    with pytest.raises(ValueError, match=next(iter(options))):
        fl.tokens(tmp_path, **options)
