"""JSON fields that a pipeline drops are not parsed, and nothing else shows it."""

import json

import pytest

import feedline as fl
from feedline._sources.formats import jsonl
from tests.tokens import word_tokenizer

RECORDS = [{"meta": {"scores": [n, 0.5], "by": "é"}, "body": f"w{n + 2}", "n": n} for n in range(5)]


@pytest.fixture
def path(tmp_path):
    (tmp_path / "a.jsonl").write_text("".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS))
    return tmp_path / "a.jsonl"


@pytest.fixture
def parsed(monkeypatch):
    """The fields that the quick parser has made."""
    names, parse = set(), jsonl._needed
    monkeypatch.setattr(jsonl, "_needed", lambda *args: names.update(found := parse(*args)) or found)
    return names


@pytest.mark.parametrize("start", [lambda data: data, lambda data: data.stream(lanes=1)])
def test_a_later_select_reaches_through_built_in_operations(path, parsed, start):
    data = start(fl.jsonl(path)).rename(body="text").map(fl.Tokenize(word_tokenizer())).skip_errors()
    assert list(data.select("n", "input_ids")) == [{"n": n, "input_ids": [n + 2]} for n in range(5)]
    assert parsed == {"body", "n"}


def test_a_streams_packing_needs_only_tokens_and_what_it_keeps(tmp_path, parsed):
    records = [record | {"labels": [7]} for record in RECORDS]
    (tmp_path / "a.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    documents = fl.jsonl(tmp_path / "a.jsonl").stream(lanes=1).shuffle().map(fl.Tokenize(word_tokenizer(), "body"))
    row = next(iter(fl.mix({"a": documents}, {"a": 1}).pack(5, "whole", keep=["n"])))
    assert [number + 2 for number in row["n"]] == list(row["input_ids"])
    assert parsed == {"body", "labels", "n"}


def test_a_users_function_sees_every_field(path):
    assert list(fl.jsonl(path).map(lambda record: {"all": record}).select("all")) == [{"all": each} for each in RECORDS]


def test_a_missing_field_is_named_beside_all_that_there_are(path):
    with pytest.raises(fl.DataError, match=r"Choose among \['meta', 'body', 'n'\]"):
        list(fl.jsonl(path).select("n", "text"))


@pytest.mark.parametrize(
    "unused",
    [
        b'"\xff"',
        b"[1,]",
        b'"\\x"',
        b"01",
        b"[" * 300 + b"]" * 300,
        b'"\t"',
        b"NaN",
        pytest.param(b"9" * 5000, id="5000 digits"),
        b"1e999",
        b'"\\ud83d"',
    ],
)
def test_the_same_records_are_bad_whichever_fields_are_used(tmp_path, unused):
    (path := tmp_path / "a.jsonl").write_bytes(b'{"n": 0, "x": 0}\n{"n": 1, "x": ' + unused + b"}\n")
    data = fl.jsonl(path, encoding="utf-8").stream(lanes=1)
    assert list(data.select("n").skip_errors()) == [{"n": record["n"]} for record in data.skip_errors()]
