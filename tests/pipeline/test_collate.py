from collections import namedtuple

import numpy as np
import pytest

import feedline as fl


def collated(*records, **options):
    return fl.sequence(list(records)).batch(len(records), **options)[0]


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ((1, 999), np.int64),
        ((np.uint8(1), np.uint8(2)), np.int64),
        ((1, 2.5), np.float64),
        ((True, False), np.bool_),
        (([1, 2], [3, 4]), np.int64),
        ((np.ones(2, np.uint16), np.ones(2, np.uint16)), np.int64),
        ((np.ones((2, 2), np.uint8), np.ones((2, 2), np.uint8)), np.uint8),
        ((np.ones(2, np.float32), np.ones(2, np.float32)), np.float32),
    ],
)
def test_numbers_and_arrays_are_stacked(values, dtype):
    batch = collated(*values)
    assert batch.dtype == dtype
    assert np.array_equal(batch, np.array(values))


@pytest.mark.parametrize("values", [("a", "b"), (b"a", b"b\0"), (1, None), (["a"], ["b", "c"]), (1, "a"), (-1, 2**63)])
def test_all_else_stays_a_list(values):
    assert collated(*values) == list(values)


def test_dicts_and_tuples_are_followed():
    pair = namedtuple("pair", "x y")
    batch = collated({"p": pair(1, "a"), "q": (2, {"r": 3})}, {"q": (5, {"r": 6}), "p": pair(4, "b")})
    assert (batch["p"].x.tolist(), batch["p"].y) == ([1, 4], ["a", "b"])
    assert (batch["q"][0].tolist(), batch["q"][1]["r"].tolist()) == ([2, 5], [3, 6])


@pytest.mark.parametrize(
    ("second", "message"), [({"a": [1, 2]}, r"record\['a'\] has shape \(2,\)"), ({"a": [1], "b": 2}, "select")]
)
def test_records_that_differ_are_named(second, message):
    with pytest.raises(fl.DataError, match=rf"(?s)^record 1: .*{message}"):
        collated({"a": [1]}, second)


def test_a_collate_function_gets_a_list_of_records():
    assert collated({"a": 1}, {"a": 2}, collate=lambda records: records) == [{"a": 1}, {"a": 2}]


def test_padding_is_marked_in_batches_that_are_no_dicts():
    batch = fl.sequence(range(5)).batch(3, last="pad")[1]
    assert (batch["data"].tolist(), batch["valid"].tolist()) == ([3, 4, 3], [True, True, False])


def test_padding_never_overwrites_a_field():
    with pytest.raises(fl.DataError, match="rename"):
        collated({"valid": 1}, last="pad")


def test_padding_stays_marked_after_operations_on_the_batch():
    data = fl.sequence([{"a": 1}] * 3).batch(2, last="pad")
    for changed in (data.select("a"), data.map(lambda batch: {"b": batch["a"]})):
        assert changed[1]["valid"].tolist() == [True, False]
