"""A ramp and a skip on a real local Ray."""

import pytest

import feedline as fl

pytestmark = pytest.mark.slow


def test_a_ramp_is_skipped_inside_a_loop(executor):
    with fl.Loader(fl.sequence(range(30)).map(int).batch({0: 2, 4: 3}), steps=6, executor=executor) as loader:
        first = next(batches := iter(loader))
        loader.skip(3)
        assert [batch.tolist() for batch in (first, *batches)] == [[0, 1], [10, 11, 12], [13, 14, 15]]
