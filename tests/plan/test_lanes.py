import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl
from feedline._plan.lanes import Windowed
from feedline._plan.order import AsStored, InBlocks, Picks, Repeated
from feedline._plan.schedule import Schedule
from feedline._plan.steps import FixedSteps
from tests.jobs import flat, run


class Blocks(InBlocks):
    def __init__(self, sizes):
        self.starts = np.cumsum([0, *sizes])

    def __len__(self):
        return int(self.starts[-1])

    def block_starts(self):
        return self.starts


def epoch_of(order, epoch):
    return order.resolve(Picks.at(np.arange(order.length), epoch)).ids


@given(st.lists(st.integers(0, 30), min_size=1, max_size=20), st.integers(1, 4), st.integers(1, 9))
def test_each_epoch_is_a_permutation_in_which_lanes_keep_their_records(sizes, window, lanes):
    order = Windowed(AsStored(Blocks(sizes)), 0, window, lanes)
    first, second = epoch_of(order, 0), epoch_of(order, 1)
    assert sorted(first) == list(range(sum(sizes)))
    assert all(sorted(first[lane::lanes]) == sorted(second[lane::lanes]) for lane in range(lanes))


def test_a_lane_has_at_most_a_window_of_blocks_open():
    order = Windowed(AsStored(Blocks([50] * 80)), 0, 3, 4)
    for lane in range(4):
        blocks = epoch_of(order, 0)[lane::4] // 50
        spans = [np.flatnonzero(blocks == block)[[0, -1]] for block in set(blocks)]
        assert max(sum(first <= at <= last for first, last in spans) for at, _ in spans) == 3


@pytest.mark.parametrize(("nodes", "most"), [(8, 1.03), (12, 1.25)])
def test_nodes_read_little_more_than_the_data_between_them(nodes, most):
    order = Repeated(Windowed(AsStored(Blocks([41] * 641)), 0, 2, 64), 1)
    touched = 0
    for node in range(nodes):
        schedule = Schedule(order, FixedSteps(order.length, 768, "drop", nodes, 64), node)
        tasks = zip(range(schedule.steps_per_epoch), schedule.batches(schedule.at(0)), strict=False)
        touched += len({number // 41 for _, task in tasks for number in task.picks.ids.tolist()})
    assert touched <= most * 641


def test_a_mix_keeps_each_source_in_its_lanes_and_its_proportions():
    parts = {name: fl.sequence(range(at, at + 400)).shuffle(window=1, lanes=8) for name, at in (("a", 0), ("b", 400))}
    steps = np.array(run(fl.mix(parts, {"a": 3, "b": 1}, size=3200).batch(16)))
    assert set((steps < 400).sum(axis=1)) == {12}
    assert np.bincount(flat(steps)).tolist() == [6] * 400 + [2] * 400
    assert not set(steps[:, :8].flat) & set(steps[:, 8:].flat)


def test_a_step_that_is_no_multiple_of_the_lanes_warns():
    with pytest.warns(UserWarning, match="100 records is no multiple of the 64 lanes"):
        next(iter(fl.Loader(fl.sequence(range(200)).shuffle(window=2).batch(100), shard=(0, 2), workers=0)))
