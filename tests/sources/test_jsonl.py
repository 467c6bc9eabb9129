import gzip
import json
import os
import random

import pytest
import zstandard

import feedline as fl
from feedline._sources import index
from feedline._sources.formats import lines, text
from feedline._storage import ranges
from tests.sources.reading import assert_reads, records, written

pytestmark = pytest.mark.usefixtures("settled")

LINES = [
    '{"text": "café \u2028 \\" ] } \\\\", "meta": null}',
    '{"meta": {"a": [1, 2.0, -0.0, 1e999]}, "loss": NaN, "low": -Infinity}',
    '{"big": 123456789012345678901234567890, "edge": 18446744073709551616, "low": -9223372036854775809}',
    '{"text": "\\ud83d alone, \\ud83d\\ude00 whole", "text2": "a", "text2": "b"}',
    "{}",
]
CLEAN = "".join(f"{line}\n" for line in LINES)
ROWS = [json.loads(line) for line in LINES]
SKIPPABLE_FRAME = b"\x50\x2a\x4d\x18\x02\0\0\0ab"

FORMS = {
    "clean": CLEAN,
    "no final newline": CLEAN[:-1],
    "byte-order marks": "".join(f"\ufeff{line}\n" for line in LINES),
    "blank lines": "\n \n" + CLEAN.replace("\n", "\n\t\r\n\n") + "  ",
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 in gzip": gzip.compress(("\ufeff" + CLEAN).encode("utf-16-be")),
    "gzip members": gzip.compress(CLEAN.encode()[:14]) + gzip.compress(CLEAN.encode()[14:]),
    "zstd frames": SKIPPABLE_FRAME + zstandard.compress(CLEAN.encode()[:14]) + zstandard.compress(CLEAN.encode()[14:]),
    "array": f"[{','.join(LINES)}]",
    "indented array": "\ufeff" + json.dumps(ROWS, indent=2),
    "array in zstd": zstandard.compress(json.dumps(ROWS).encode()),
    "indented objects": "\n".join(json.dumps(row, indent=1) for row in ROWS),
}


@pytest.mark.parametrize("form", FORMS)
def test_rows_equal_json_loads(tmp_path, form):
    assert_reads(fl.jsonl(written(tmp_path, FORMS[form])), ROWS)


@pytest.mark.parametrize(
    ("name", "data", "rows"),
    [
        ("a.json", '[{"a": 1}]\n[{"a": 2}]\n', [[{"a": 1}], [{"a": 2}]]),
        ("a.jsonl", "[1, 2]\n", [[1, 2]]),
        ("a.JSONL", "[1, 2]\n", [[1, 2]]),
        ("a.json", '[1, "a,b", [2]]\n', [1, "a,b", [2]]),
        ("a.json", " [ ] ", []),
        ("a.jsonl", "", []),
    ],
)
def test_arrays_as_rows_are_told_from_an_array_of_rows(tmp_path, name, data, rows):
    assert_reads(fl.jsonl(written(tmp_path, data, name)), rows)


def test_arrays_on_lines_longer_than_the_sample_are_not_taken_for_their_items(tmp_path):
    rows = [["a" * 600_000] * 2] * 2
    content = "".join(json.dumps(row) + "\n" for row in rows)
    assert list(fl.jsonl(written(tmp_path, content, "a.jsonl"))) == rows
    with pytest.raises(fl.DataError, match="line 2: a second array"):
        len(fl.jsonl(written(tmp_path, content, "a.json")))


@pytest.mark.parametrize("seed", range(6))
def test_the_edges_of_chunks_blocks_and_pieces_change_nothing(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    for module, name, most in [(lines, "CHUNK_BYTES", 30), (lines, "_OVERRUN", 9), (ranges, "CHUNK_BYTES", 30)]:
        monkeypatch.setattr(module, name, rng.randint(1, most))
    monkeypatch.setattr(lines, "BLOCK_BYTES", rng.randint(1, 60))
    monkeypatch.setattr(index, "PART_BYTES", 400)
    rows = ["".join(rng.choices('a\\"[,é', k=rng.randrange(20))) for _ in range(25)]
    texts = [line for row in rows for line in (" " * rng.randrange(40) + json.dumps(row), " " * rng.randrange(3) * 20)]
    path = written(tmp_path, "\n".join(texts) + "\n" * (seed % 2 or not texts[-1]))

    assert_reads(fl.lines(path), [{"text": line} for line in texts])
    assert_reads(data := fl.jsonl(path), rows)
    assert [data.source.locate(row) for row in range(25)] == [f"{path}, line {2 * row + 1}" for row in range(25)]
    assert_reads(fl.jsonl(written(tmp_path, json.dumps(rows, indent=1), "array")), rows)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (b'{"a": "b', r"not valid JSON \(unterminated string at column 7\)"),
        (b'{"a": "caf\xe9"}', "byte 11 is not valid"),
        (b"[" * 201 + b"]" * 201, "nested deeper than the limit of 200"),
        (b"[" * 500_000, "nested deeper"),
        (b"1" * 5000, "not valid JSON"),
        (b'"' + b"a" * (1 << 20) + b'"', "larger than the limit of 1 MiB"),
    ],
    ids=["quote", "encoding", "deep", "very deep", "digits", "large"],
)
def test_a_bad_line_is_named_and_can_be_skipped(tmp_path, monkeypatch, pack, line, problem):
    monkeypatch.setattr(text, "MAX_RECORD_BYTES", 1 << 20)
    data = fl.jsonl(written(tmp_path, pack(b"1\n\n" + line + b"\n3\n")))
    with pytest.raises(fl.DataError, match=f"data, line 3: {problem}"):
        list(data)
    assert list(data.skip_errors()) in ([1, 1, 3], [1, 3, 3])


def test_brackets_in_strings_and_side_by_side_are_not_depth(tmp_path):
    rows = [{"code": "[{" * 500}, [[] for _ in range(500)], json.loads("[" * 200 + "]" * 200)]
    assert records(fl.jsonl(written(tmp_path, "\n".join(map(json.dumps, rows)))).source) == rows


@pytest.mark.parametrize(("data", "message"), [('[\n{"a": 1},\n{"a"', "line 3: .*cut short"), ("[\n1\n]\n2", "line 4")])
def test_an_array_that_does_not_close_is_an_error(tmp_path, data, message):
    with pytest.raises(fl.DataError, match=message):
        len(fl.jsonl(written(tmp_path, data)))


def test_a_stray_backslash_at_a_chunks_edge_hides_no_bracket(tmp_path, monkeypatch):
    monkeypatch.setattr(ranges, "CHUNK_BYTES", 1)
    assert len(fl.jsonl(written(tmp_path, "[\n1,\n2\\]"))) == 2


def test_lines_keeps_blank_lines_and_splits_at_line_ends_only(tmp_path):
    path = written(tmp_path, "\ufeffa \r\n\r\n b\u2028c\rd\x0c\nlast")
    assert [row["text"] for row in fl.lines(path)] == ["a ", "", " b\u2028c\rd\x0c", "last"]


def test_another_encoding_must_be_named(tmp_path):
    path = written(tmp_path, "tea\ncafé\n".encode("cp1252"))
    with pytest.raises(fl.DataError, match=r'(?s)line 2: .*encoding="cp1252"'):
        list(fl.lines(path))
    assert list(fl.lines(path, encoding="cp1252")) == [{"text": "tea"}, {"text": "café"}]
    for name in ("zip", "idna", "undefined"):
        with pytest.raises(ValueError, match="encoding must name"):
            fl.lines(path, encoding=name)


@pytest.mark.parametrize("codec", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_named_wide_encoding_needs_no_mark(tmp_path, codec):
    path = written(tmp_path, "tea\n茶\n".encode(codec))
    assert list(fl.lines(path, encoding=codec[:6])) == [{"text": "tea"}, {"text": "茶"}]


def test_real_corpora_equal_json_loads(real_data):
    paths = sorted((real_data / "text").glob("*.jsonl"))
    assert records(fl.jsonl(real_data / "text").source) == [
        json.loads(line) for path in paths for line in path.read_bytes().splitlines()
    ]


def test_a_read_opens_each_file_once_however_many_blocks_it_spans(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 20)
    for name in "ab":
        (tmp_path / f"{name}.jsonl").write_text("".join(f'"{name}{number}"\n' for number in range(50)))
    data, opened, real_open = fl.jsonl(tmp_path / "*.jsonl"), [], os.open
    assert len(list(data)) == 100
    monkeypatch.setattr(os, "open", lambda path, *rest: opened.append(os.path.basename(path)) or real_open(path, *rest))
    assert data.__getitems__([99, 3, 50, 40, 20, 70]) == ["b49", "a3", "b0", "a40", "a20", "b20"]
    assert opened == ["a.jsonl", "b.jsonl"]
