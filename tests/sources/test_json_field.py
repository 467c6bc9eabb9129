import gzip
import json
import tracemalloc

import pytest

import feedline as fl
from feedline._sources.formats import lines
from feedline._storage import ranges
from tests.sources.reading import assert_reads, written

pytestmark = pytest.mark.usefixtures("settled")

ROWS = [{"title": 'a "data": [1] \\', "data": [{"n": n}]} for n in range(5)]
SQUAD = {"version": "data", "meta": {"data": [0]}, "tags": ["]"], "data": ROWS, "né": [1, [2]], "last": None}


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("encode", [str.encode, lambda text: gzip.compress(text.encode("utf-16"))], ids=["plain", "gz"])
def test_records_equal_the_array_that_json_gives(tmp_path, monkeypatch, caplog, indent, encode):
    monkeypatch.setattr(ranges, "CHUNK_BYTES", 23)
    monkeypatch.setattr(lines, "BLOCK_BYTES", 150)
    path = written(tmp_path, encode(json.dumps(SQUAD, indent=indent)))
    for field in ("data", "né"):
        assert_reads(fl.jsonl(path, field=field), SQUAD[field])
    assert list(fl.jsonl(path, field="data").stream(lanes=1)) == ROWS
    assert not caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"rows": [], "x": {"data": []}}', r"no array under the key 'data'.\nSet field= to one that has: \['rows'\]"),
        ('{"data": [1], "data": "x"}', "no array under the key 'data'"),
        ('[{"data": []}]', "not a JSON object"),
        ("", "not a JSON object"),
        ('{"data": [1]}\n{"data": [2]}', "line 2: more follows the object"),
        ('{"data": [1, 2', "cut short"),
        ('{"data": [1, 2], "more": {}', "cut short"),
    ],
)
def test_a_file_without_that_array_is_refused(tmp_path, text, message):
    with pytest.raises(fl.DataError, match=message):
        len(fl.jsonl(written(tmp_path, text), field="data"))


def test_a_bad_item_is_located_and_spoils_no_other(tmp_path):
    data = fl.jsonl(written(tmp_path, '{\n"data": [1, oops, 3]}'), field="data")
    assert (data[0], data[2]) == (1, 3)
    with pytest.raises(fl.DataError, match="line 2, at byte 14: not valid JSON"):
        data[1]


@pytest.mark.parametrize("indent", [None, 2])
def test_one_object_read_without_field_stays_one_record_and_points_to_it(tmp_path, caplog, indent):
    path = written(tmp_path, json.dumps(SQUAD, indent=indent), "train.json")
    for read in (list, list, lambda data: list(data.stream(lanes=1))):
        caplog.clear()
        assert read(fl.jsonl(path)) == [SQUAD]
        assert caplog.text.count("pass field='data'.") == 1


def test_saying_that_objects_are_records_ends_the_warning_and_changes_nothing_else(tmp_path, caplog):
    paths = [written(tmp_path, json.dumps(SQUAD), f"{n}.json") for n in range(5)]
    assert len(unsure := fl.jsonl(paths)) == 5
    assert "pass field=False" in caplog.text
    caplog.clear()
    sure = fl.jsonl(paths, field=False)
    assert list(sure.stream(lanes=1)) == list(sure) == [SQUAD] * 5
    assert not caplog.text
    assert (sure.source.stamp(), sure.source.fingerprint()) == (unsure.source.stamp(), unsure.source.fingerprint())


def test_an_object_whose_lines_are_no_records_points_to_field_too(tmp_path, caplog):
    with pytest.raises(fl.DataError, match="not valid JSON"):
        list(fl.jsonl(written(tmp_path, '{"data": [\n{"a": 1}\n]}', "a.json")).stream(lanes=1))
    assert "field='data'" in caplog.text


def test_ordinary_records_get_no_warning(tmp_path, caplog):
    chat = json.dumps({"messages": ROWS})
    for name, text in {
        "a.jsonl": chat,
        "a.jsonlines": chat,
        "a.jl": chat,
        "b.json": f"{chat}\n{chat}",
        "c.json": f"[{chat}]",
        "d.json": '{"a": [1]}',
    }.items():
        list(fl.jsonl(written(tmp_path, text, name)))
    assert not caplog.text


@pytest.mark.slow
def test_memory_does_not_grow_with_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(ranges, "CHUNK_BYTES", 1 << 16)
    rows = [{"text": "word " * 200}] * 10_000
    data = fl.jsonl(written(tmp_path, json.dumps({"other": rows, "data": rows})), field="data")
    tracemalloc.start()
    try:
        assert len(data) == len(rows)
        assert tracemalloc.get_traced_memory()[1] < 6 << 20
    finally:
        tracemalloc.stop()
