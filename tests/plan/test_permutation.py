import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedline._plan.keys import derive, record_keys, uniform
from feedline._plan.permutation import permute, walk_with_numpy


def whole(size, seed):
    return permute(np.arange(size), size, derive(seed))


def assert_uniform(counts):
    """Pearson's statistic lies within five standard deviations of its mean."""
    counts = np.asarray(counts, float).ravel()
    statistic = ((counts - counts.mean()) ** 2 / counts.mean()).sum()
    freedom = len(counts) - 1
    assert statistic < freedom + 5 * (2 * freedom) ** 0.5


@pytest.mark.parametrize("size", [*range(40), 4095, 4096, 4097, 8191, 8192, 8193, 65537, 100_003])
def test_is_a_bijection(size):
    assert sorted(whole(size, size).tolist()) == list(range(size))


@given(st.integers(4097, 2**62), st.integers())
def test_huge_sizes_stay_in_range_without_collisions(size, seed):
    positions = np.r_[0:1000, size - 1000 : size]
    values = permute(positions, size, derive(seed))
    assert values.min() >= 0
    assert values.max() < size
    assert len(set(values.tolist())) == 2000
    assert permute(positions[7:8], size, derive(seed))[0] == values[7]


@given(st.integers(4, 9000) | st.integers(4, 2**63 - 1), st.lists(st.integers(0, 2**64 - 1), max_size=6), st.data())
def test_the_native_network_is_numpys(size, round_keys, data):
    ours = np.array(data.draw(st.lists(st.integers(0, size - 1), max_size=20)), np.int64)
    walk_with_numpy(theirs := ours.copy(), size, round_keys)
    pytest.importorskip("feedline._plan._feistel").walk(ours, size, round_keys)
    assert ours.tolist() == theirs.tolist()


@pytest.mark.parametrize("position", [-1, 5000])
def test_the_native_network_refuses_a_position_whose_cycle_may_never_return(position):
    with pytest.raises(IndexError):
        pytest.importorskip("feedline._plan._feistel").walk(np.array([position]), 5000, [1] * 6)


@pytest.mark.parametrize("size", [2, 3, 4, 5])
def test_every_order_of_a_tiny_dataset_is_equally_likely(size):
    seen = Counter(tuple(whole(size, seed).tolist()) for seed in range(3000))
    assert_uniform([seen[order] for order in itertools.permutations(range(size))])


@pytest.mark.parametrize("size", [4097, 100_003, 10**10])
def test_neighbours_land_independently(size):
    tenths = permute(np.arange(min(size, 50_000)), size, derive(1)) * 10 // size
    assert_uniform(np.bincount(tenths[:-1:2] * 10 + tenths[1::2], minlength=100))


def test_one_position_lands_anywhere_over_seeds():
    assert_uniform(np.bincount([permute(np.array([0]), 5000, derive(seed))[0] // 250 for seed in range(1000)]))


def test_draws_are_uniform_and_independent():
    draws = uniform(record_keys(0, "test", np.zeros(20_000, np.int64), np.arange(20_000)), 2)
    tenths = (draws * 10).astype(int)
    assert_uniform(np.bincount(tenths[:, 0] * 10 + tenths[:, 1], minlength=100))
    assert_uniform(np.bincount(tenths[:-1, 0] * 10 + tenths[1:, 0], minlength=100))


def test_keys_differ_by_seed_purpose_epoch_and_record():
    epochs, ids = np.repeat(np.arange(50), 50), np.tile(np.arange(50), 50)
    keys = np.concatenate([record_keys(seed, purpose, epochs, ids) for seed in (0, 1) for purpose in "ab"])
    assert len(np.unique(keys)) == len(keys)
