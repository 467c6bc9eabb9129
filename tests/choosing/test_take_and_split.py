"""`take` and `split` hold the same records in every epoch."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import feedline as fl
from feedline._pipeline.pipeline import program_of
from tests.choosing.data import add_noise, epochs_of, ids_of, jsonl, labelled, resumes, state_of

TEN = labelled("aaaaaabbbc")


def test_take_gives_these_records_in_this_order():
    assert epochs_of(TEN.take([7, 2, 2, 9]), 2) == [[7, 2, 2, 9]] * 2
    assert ids_of(TEN.take(range(8, 0, -3))) == ids_of(TEN.take(np.array([8, 5, 2], np.uint8))) == [8, 5, 2]
    assert ids_of(TEN.take([])) == []
    assert ids_of(TEN.repeat().take([13, 1 << 40])) == [3, 6]


def test_take_is_like_a_slice_of_shuffled_data():
    data = TEN.shuffle(3).random_map(add_noise)
    assert epochs_of(data.take(range(1, 9)), 3, "noise") == epochs_of(data[1:9], 3, "noise")


def test_copies_in_take_have_their_own_draws():
    epochs = epochs_of(TEN.take([4, 1, 4, 4]).random_map(add_noise), 3, "noise")
    assert len({noise for epoch in epochs for noise in epoch}) == 12


def test_take_keeps_its_own_copy_of_the_ids():
    data = TEN.take(ids := np.array([1, 2]))
    ids[0] = 5
    assert ids_of(data) == [1, 2]


@pytest.mark.parametrize(
    ("ids", "error", "message"),
    [
        ([0, 10], IndexError, r"ids\[1\] is 10, which is out of range for a dataset of length 10"),
        ([-1], IndexError, r"ids\[0\] is -1"),
        (np.array([1 << 63], np.uint64), IndexError, "out of range"),
        ([True, False], TypeError, "np.flatnonzero"),
        ([1.0], TypeError, "whole numbers, not float64"),
        ([[1]], TypeError, r"shape \(1, 1\)"),
        (5, TypeError, r"\[:n\]"),
    ],
)
def test_take_refuses_bad_ids(ids, error, message):
    with pytest.raises(error, match=message):
        TEN.take(ids)


@settings(max_examples=25)
@given(st.lists(st.integers(0, 4), max_size=60), st.floats(0.01, 0.99), st.sampled_from([None, "label"]))
def test_a_split_has_exact_sizes_and_each_record_once(labels, fraction, stratify):
    rest, held = map(ids_of, labelled(labels).split(fraction, 5, stratify))
    assert len(held) == round(fraction * len(labels))
    assert (sorted(rest + held), sorted(rest), sorted(held)) == (list(range(len(labels))), rest, held)
    found = Counter(labels[number] for number in held)
    for label, count in Counter(labels).items() if stratify else ():
        assert abs(found[label] - count * len(held) / len(labels)) < 1


@pytest.mark.parametrize("stratify", [None, "label"])
def test_every_record_may_be_held_out(stratify):
    data = labelled("ab" * 20)
    assert len({number for seed in range(12) for number in ids_of(data.split(0.5, seed, stratify)[1])}) == 40


def test_a_split_keeps_shuffles_and_repeats_and_nothing_leaks():
    data = labelled("ab" * 15)
    for arranged, plain in zip(data.shuffle(7).repeat(2).split(0.3), data.split(0.3), strict=True):
        first, second = epochs_of(arranged, 2)
        assert sorted(first) == sorted(second) == sorted(ids_of(plain) * 2)
        assert first != second


def test_parts_keep_to_their_files_blocks(tmp_path):
    for name in range(4):
        jsonl(tmp_path, [{"id": name * 10 + n} for n in range(10)], name)
    data = fl.jsonl(tmp_path)
    for part in (*data.split(0.4), data.take([1, 2, 15, 31, 39])):
        ids, starts = ids_of(part), program_of(part).order.block_starts().tolist()
        assert starts == [sum(number < first for number in ids) for first in range(0, 41, 10)]
        assert sorted(ids_of(part.shuffle(window=1, lanes=2))) == ids


def test_a_record_with_no_label_is_still_in_one_part(tmp_path):
    data = jsonl(tmp_path, [{"label": 1}, "{", {"label": 1}, "{"]).skip_errors()
    assert [len(part) for part in data.split(0.5, stratify="label")] == [2, 2]


@pytest.mark.parametrize("fraction", [0, 1, 100, -0.1, float("nan"), "0.1"])
def test_split_refuses_what_is_no_fraction(fraction):
    with pytest.raises(ValueError, match="above 0 and below 1"):
        TEN.split(fraction)


def test_split_refuses_data_whose_records_move():
    for data in (TEN.balance(), fl.mix({"a": TEN}, size=20), fl.concat([TEN.shuffle()])):
        with pytest.raises(ValueError, match=r"split\(\) cannot come after"):
            data.split(0.5)
    noisy = TEN.random_map(add_noise)
    assert len(fl.concat([noisy, noisy]).split(0.5)[0]) == 10
    assert len(fl.zip(noisy, TEN.rename(id="a", label="b")).split(0.5)[0]) == 5


def test_a_state_fits_only_the_same_choice():
    def choices():
        halves = [TEN.split(0.5), TEN.split(0.5, 1), TEN.split(0.5, stratify="label")]
        other_labels = labelled("abbbbbaaac").split(0.5, stratify="label")[0]
        return [TEN.take([0, 1, 2, 3, 4]), TEN.take([0, 1, 2, 4, 3]), halves[0][1], other_labels] + [
            rest for rest, _ in halves
        ]

    fits = [[resumes(data, state) for data in choices()] for state in map(state_of, choices())]
    assert fits == np.eye(7, dtype=bool).tolist()


def test_the_parts_print_as_their_calls():
    assert repr(TEN.split(0.2, stratify="label")[1]).endswith(".split(0.2, seed=0, stratify='label')[1]")
