"""Records keep their values and types on their way through columns, and tokens stay in arrays."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl
from feedline._ops.operation import Operation
from feedline._records import ragged
from feedline._records.refs import gather, refs_to
from feedline._sources.source import VersionedSource
from feedline.vision import Decode
from tests.golden.recording import exactly
from tests.streams.pipelines import tokenised

integers = st.integers(-3, 300) | st.sampled_from([-(2**63), 2**63 - 1, 2**63])
arrays = st.builds(np.array, st.lists(st.integers(0, 99), max_size=3), st.sampled_from(["u1", "i2", "i8", "u8", "f4"]))
values = st.lists(integers, max_size=3) | st.lists(integers | st.booleans(), max_size=2) | arrays | st.none()
records = st.lists(st.dictionaries(st.sampled_from("ab"), values) | values, min_size=1, max_size=6)


@given(st.lists(records, min_size=1, max_size=3), st.randoms(use_true_random=False))
def test_any_records_come_back_as_they_went_in_from_any_chunks(chunks, dice):
    pairs = [pair for chunk in chunks for pair in zip(chunk, pickle.loads(pickle.dumps(refs_to(chunk))), strict=True)]
    expected, refs = zip(*dice.choices(pairs, k=5), strict=True)
    assert exactly(list(pickle.loads(pickle.dumps(gather(refs))))) == exactly(list(expected))


@given(st.lists(st.lists(integers | st.sampled_from([True, 1.0, np.int8(1)]), max_size=3), max_size=3))
def test_the_native_flatten_is_pythons(rows):
    native = pytest.importorskip("feedline._records._rows")
    ours, theirs = np.zeros((2, sum(map(len, rows))), np.int64)
    assert (fits := native.flatten(rows, ours)) == ragged.flatten_with_python(rows, theirs)
    assert not fits or ours.tolist() == theirs.tolist()


@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(0, 40), st.integers(0, 40)), max_size=9),
    st.sampled_from(["u1", "i1", "u2", "i2", "u4", "i4", "i8"]),
)
def test_rows_from_any_arrays_are_joined_alike_with_and_without_native_code(runs, dtype):
    arrays = {number: (np.arange(80) - 30 * number).astype(dtype) for number in range(3)}
    rows = ragged.Ragged(arrays, *np.array(runs, np.int64).reshape(-1, 3).T.copy(), "list")
    expected = [value for number, start, length in runs for value in arrays[number].tolist()[start : start + length]]
    ragged.join_with_numpy(rows, portable := np.empty(len(expected), np.int64))
    assert rows.widened().tolist() == portable.tolist() == expected


@pytest.mark.parametrize(("length", "room"), [(4, 4), (3, 2), (-1, 2)])
def test_the_native_join_stays_inside_its_arrays(length, room):
    with pytest.raises(ValueError, match="outside its array, or does not fit"):
        pytest.importorskip("feedline._records._rows").join(
            ragged.Ragged.flat(np.arange(3), np.array([length])), np.zeros(room, np.int64)
        )


def test_the_native_flatten_writes_nothing_past_its_array():
    with pytest.raises(ValueError, match="do not fit"):
        pytest.importorskip("feedline._records._rows").flatten([[1], [2, 3]], np.zeros(2, np.int64))


@pytest.mark.parametrize(
    "batched",
    [
        lambda data: data.pack(8).batch(8),
        lambda data: data.shuffle().pack(8, "whole").batch(8, collate=fl.Pad(0)),
        lambda data: data.batch_by_tokens(32),
        lambda data: fl.mix({"a": data, "b": data.rename(id="other")}, {"a": 1, "b": 1}).pack(8).batch(8),
    ],
    ids=["split", "whole", "token batches", "a mix of other fields"],
)
def test_a_stream_never_turns_its_tokens_into_lists(tmp_path, monkeypatch, batched):
    monkeypatch.setattr(ragged.Ragged, "item", None)
    assert len(list(fl.Loader(batched(tokenised(tmp_path)), steps=3, workers=0))) == 3


def test_a_packed_rows_fields_do_not_depend_on_the_rows_that_it_is_built_with():
    documents = [{"input_ids": [1, 2], "word_ids": [0, 0][: 1 + n % 2]} for n in range(8)]
    rows = next(iter(fl.stream(lambda: documents, 1).pack(2).batch(8, collate=list)))["data"]
    assert ["word_ids" in row for row in rows] == [False, True] * 4


class Measured(VersionedSource):
    """Record `n` has `n + 1` tokens. It cannot be read."""

    def __len__(self):
        return 4

    def read(self, ids):
        raise OSError(5, "read")

    def stamp(self):
        return "measured"

    def lengths(self, field):
        return (np.arange(1, 5), "digest") if field == "input_ids" else None


@pytest.mark.slow
def test_a_source_that_knows_its_lengths_is_not_read_for_them_unless_an_operation_may_change_them():
    data = fl.Dataset(Measured())
    assert data.count_tokens() == data.map(Decode(8)).rename(a="b").count_tokens() == 10
    for changed in (data.map(dict), data.map(Decode(8, key="input_ids")), data.rename(b="input_ids")):
        with pytest.raises(OSError, match="read"):
            changed.count_tokens()


def test_lengths_from_a_source_give_the_state_that_a_pass_does():
    pixels = np.zeros((2, 2, 3), np.uint8)
    data = fl.sequence([{"input_ids": [1] * n, "image": pixels} for n in range(1, 9)]).cache(version="lengths")
    known, measured = (data.map(operation).batch_by_tokens(16) for operation in (Decode(2), Decode(2).__call__))
    assert fl.Loader(known).state_dict() == fl.Loader(measured).state_dict()


def test_an_operations_options_are_in_its_caches_key_by_default():
    @dataclass(frozen=True)
    class Times(Operation):
        factor: int
        tag = "Times"

        def apply(self, records, context):
            return [record * self.factor for record in records]

    # A source with a stamp, whose key has no probes.
    assert [list(fl.shared("a b".split, "letters").map(Times(n)).cache()) for n in (1, 2)] == [["a", "b"], ["aa", "bb"]]
