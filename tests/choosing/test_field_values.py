"""A field's values equal those of the records, and cost no more than the field does."""

import pickle
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl
from feedline._cache.field_values import FieldValues
from feedline._cli.cache_verifying import verify
from feedline._ops.operation import Operation
from feedline._pipeline.pipeline import program_of
from feedline.vision import Decode
from tests.choosing.data import ids_of, jsonl, labelled
from tests.tokens import word_tokenizer

CROP = Decode(8, crop="random", flip=True)


def values_of(data, key="label"):
    program = program_of(data)
    return FieldValues(program.reader, program.order.base, key, "balance()")


def decoded(values):
    return [values.distinct[code] if code >= 0 else None for code in values.codes.tolist()]


@dataclass(frozen=True)
class Sized(Operation):
    """Like a decoder that also writes a field which it can tell from a header."""

    in_full: bool = True
    tag = "Sized"
    writes = ("image", "size")

    @property
    def is_random(self):
        return self.in_full

    def writing_only(self, field):
        return Sized(in_full=False) if field == "size" else self

    def apply(self, records, context):
        assert not self.in_full
        return [{"size": len(record["image"])} for record in records]


@pytest.mark.parametrize(
    "labels",
    [[3, -1, 3, 2**40], [True, False], ["b", "a", "é", "b"], [(2, "x"), (1, "y")], [2**70, 1], [2.0, 1], []],
    ids=str,
)
def test_codes_index_the_sorted_values(labels):
    values = values_of(labelled(labels))
    assert decoded(values) == labels
    assert values.distinct == sorted(set(labels))


def test_numpy_values_and_lists_become_plain():
    assert decoded(values_of(labelled([np.int16(3), np.array(4)]))) == [3, 4]
    assert decoded(values_of(labelled([[1, 2], np.array([0, 5])]))) == [(1, 2), (0, 5)]


@pytest.mark.parametrize("labels", [[1, 300, 0.25], ["b", "c", "a"]])
def test_chunks_are_joined_whatever_their_size(tmp_path, small_chunks, labels):
    labels = [label for label in labels for _ in range(40)]
    stored = values_of(jsonl(tmp_path, ({"label": label} for label in labels)))
    assert (decoded(stored) if "a" in labels else stored.numbers.tolist()) == labels
    assert stored.digest == values_of(labelled(labels)).digest != values_of(labelled(labels[::-1])).digest


def test_a_label_needs_no_image(tmp_path):
    (tmp_path / "list.txt").write_text("".join(f"missing/{n}.jpg {n % 3}\n" for n in range(10)))
    data = fl.file_list(tmp_path / "list.txt").map(CROP).skip_errors().rename(image="x", label="y").select("x", "y")
    assert decoded(values_of(data[2:], "y")) == [n % 3 for n in range(2, 10)]


def test_only_the_fields_column_of_parquet_is_read(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"image": [bytes(range(200))] * 9, "label": list("abcabcabc")}), path)
    start = pq.read_metadata(path).row_group(0).column(0).dictionary_page_offset
    with path.open("r+b") as file:
        file.seek(start)
        file.write(b"\xff" * 40)
    with pytest.raises(fl.DataError, match="damaged"):
        fl.parquet(path)[0]
    assert decoded(values_of(fl.parquet(path).map(CROP))) == list("abcabcabc")


def test_a_cache_gives_its_columns():
    labels = [f"class {n * n % 11}" for n in range(600)]
    cached = labelled(labels).cache(version="field values")
    assert decoded(values_of(cached)) == labels
    assert decoded(values_of(cached[::-7])) == labels[::-7]


def test_an_operation_that_writes_the_field_runs_on_what_it_needs():
    data = fl.sequence([{"image": b"no image", "words": "w5 w3"}, {"image": b"", "words": "w4"}]).map(CROP)
    data = data.rename(image="pixels", words="text").map(fl.Tokenize(word_tokenizer())).select("pixels", "input_ids")
    assert decoded(values_of(data, "input_ids")) == [(5, 3), (4,)]
    with pytest.raises(ValueError, match=r"select\('pixels', 'input_ids'\) drops field 'label'"):
        values_of(data)
    with pytest.raises(fl.DataError, match="finds no field 'label'"):
        len(values_of(labelled([1]).rename(label="y")))


@pytest.mark.slow
def test_hugging_face_decodes_no_image():
    import datasets

    rows = datasets.Dataset.from_dict({"image": [{"bytes": b"no image", "path": None}] * 2, "label": [4, 2]})
    assert decoded(values_of(fl.sequence(rows.cast_column("image", datasets.Image())))) == [4, 2]


def test_an_operation_may_offer_a_cheaper_one():
    data = fl.sequence([{"image": b"abc"}, {"image": b"a"}]).map(Sized())
    assert decoded(values_of(data, "size")) == [3, 1]
    with pytest.raises(ValueError, match=r"'image' to be the same in every epoch.*Sized"):
        values_of(data, "image")


def test_a_skipped_record_has_no_value(tmp_path):
    values = values_of(jsonl(tmp_path, ["{", '{"label": 7}', "{", "{", '{"label": 5}']).skip_errors())
    assert decoded(values) == [None, 7, None, None, 5]
    assert np.isnan(values.numbers).tolist() == [True, False, True, True, False]


@pytest.mark.parametrize(
    ("line", "what", "message"),
    [
        ('{"name": 1}', "codes", r"balance\(\) finds no field 'label'.\nChoose among \['name'\]"),
        ('{"label": null}', "codes", "field 'label' is null"),
        ('{"label": {}}', "codes", "field 'label' holds a dict"),
        ('{"label": "1"}', "codes", "field 'label' is '1', and an earlier record's is 1"),
        ('{"label": 0.5}', "codes", "field 'label' is 0.5, and balance.. takes classes"),
    ],
)
def test_a_bad_value_is_named(tmp_path, line, what, message):
    with pytest.raises(fl.DataError, match=f"a.jsonl, line 2: {message}"):
        getattr(values_of(jsonl(tmp_path, ['{"label": 1}', line])), what)


def test_text_is_no_number_and_nan_no_value():
    with pytest.raises(fl.DataError, match=r"is 'a', and balance\(\) needs a number"):
        values_of(labelled("a")).numbers  # noqa: B018
    with pytest.raises(fl.DataError, match="record 1: field 'label' is NaN"):
        values_of(labelled([1.0, np.nan])).numbers  # noqa: B018


def test_a_damaged_pass_is_found_and_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE", str(cache := tmp_path / "cache"))
    data = jsonl(tmp_path, [{"label": "cat"}, {"label": "dog"}])
    digest = values_of(data).digest
    [chunk] = cache.rglob("*.values")
    chunk.write_bytes(chunk.read_bytes().replace(b"cat", b"cow"))
    assert verify(cache, dry_run=False).damaged == [str(chunk)]
    assert values_of(data).digest == digest


@pytest.mark.slow
def test_a_copy_needs_neither_the_function_nor_the_values(tmp_path):
    values = values_of(jsonl(tmp_path, range(3000)).map(lambda number: {"label": number % 7}))
    assert decoded(values) == [number % 7 for number in range(3000)]
    assert len(data := pickle.dumps(values)) < 1000  # Plain pickle refuses a lambda.
    assert decoded(pickle.loads(data)) == decoded(values)


def test_the_tables_of_a_shared_cache_lie_beside_it_and_copies_map_them(tmp_path, monkeypatch):
    monkeypatch.setattr("feedline._cache.plans._SMALL_TABLE", 1)
    monkeypatch.setenv("FEEDLINE_CACHE", str(tmp_path / "local"))
    cached = labelled("aaab").cache(tmp_path / "shared", "1", workers=0)
    data = cached.split(0.25, stratify="label")[0].balance(size=4)
    assert sorted(record["label"] for record in data) == list("aabb")
    assert ids_of(pickle.loads(pickle.dumps(data))) == ids_of(data)
    assert list(tmp_path.glob("shared/plans/*.arrays"))
    assert not list(tmp_path.glob("local/plans/*"))
