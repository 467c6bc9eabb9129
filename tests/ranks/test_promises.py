"""Promises 1 to 4 on real ranks, against one process with no workers."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import feedline as fl
from tests.ranks import jobs
from tests.ranks.launch import launch

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]  # A test may wait for three launches, each with a deadline.


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """20 images, a copy of them, and a copy in which one has another name."""
    root = tmp_path_factory.mktemp("folders")
    rng = np.random.default_rng(0)
    for number in range(20):
        path = root / "images" / f"class{number % 3}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (60 + number, 80, 3), np.uint8)).save(path)
    shutil.copytree(root / "images", root / "copy")
    shutil.copytree(root / "images", root / "renamed")
    (root / "renamed/class0/0.jpg").rename(root / "renamed/class0/00.jpg")
    return root


@pytest.fixture(scope="module")
def four(folders):
    return by_subject(launch(jobs.on_four, 4, folders / "images"))


@pytest.fixture(scope="module")
def two(four, folders):
    return by_subject(launch(jobs.on_two, 2, four["resume"][0]["state"], folders))


@pytest.fixture(scope="module")
def three(two, folders):
    return by_subject(launch(jobs.on_three, 3, two["resume"][0]["state"], folders / "images"))


def by_subject(reports):
    return {subject: [report[subject] for report in reports] for subject in reports[0]}


def steps(ranks, accumulate=1):
    """Each step's records, joined by shard and then by micro-batch."""
    (count,) = {len(rank["batches"]) for rank in ranks}
    return [
        [row for rank in ranks for batch in rank["batches"][start : start + accumulate] for row in batch]
        for start in range(0, count, accumulate)
    ]


def unbroken(data):
    with fl.Loader(data, shard=fl.Shard(0, 1), workers=0) as loader:
        return [jobs.rows(batch) for _ in range(jobs.EPOCHS) for batch in loader]


@pytest.mark.parametrize(("subject", "accumulate"), [("ids", 1), ("accumulated", 2)])
class TestIdsOnThreeRanks:
    def test_steps_and_draws_are_those_of_one_process(self, three, subject, accumulate):
        assert steps(three[subject], accumulate) == unbroken(jobs.ids())

    def test_every_rank_takes_its_stated_length(self, three, subject, accumulate):
        for rank in three[subject]:
            assert rank["len"] == 9 * accumulate
            assert len(rank["batches"]) == jobs.EPOCHS * rank["len"]

    def test_each_id_comes_once_an_epoch_in_a_new_order(self, three, subject, accumulate):
        ids = [id_ for step in steps(three[subject], accumulate) for id_, _ in step]
        assert sorted(ids[:103]) == sorted(ids[103:]) == list(range(103))
        assert ids[:103] != ids[103:]


def test_ranks_with_unequal_workers_give_the_pixels_of_one_process(three, folders):
    assert steps(three["images"]) == unbroken(jobs.images(folders / "images"))


def test_a_metric_is_the_same_on_one_two_and_four_ranks(four, two):
    expected = {"totals": [21, sum(value**2 for value in range(1, 22))], "steps": 3, "len": 3}
    assert four["21 records alone"] == [expected] * 4
    assert two["21 records"] == [expected] * 2
    assert four["21 records"] == [expected] * 4


def test_fewer_records_than_ranks_are_padded_and_counted_once(four):
    assert four["3 records"] == [{"totals": [3, 1 + 4 + 9], "steps": 1, "len": 1}] * 4


def test_saved_on_four_ranks_and_resumed_on_two_and_three_gives_the_unbroken_run(four, two, three):
    stints = [steps(launched["resume"]) for launched in (four, two, three)]
    assert [len(stint) for stint in stints] == [4, 7, 7]
    assert [step for stint in stints for step in stint] == unbroken(jobs.ids())


def test_every_rank_saves_the_same_small_state(four, two):
    for launched in (four, two):
        (state,) = {json.dumps(rank["state"]) for rank in launched["resume"]}
        assert len(state) < 1000


@pytest.mark.parametrize(
    "subject",
    [
        "numpy before the group",
        "torch before the group",
        "numpy from the group",
        "torch from the group",
        "built before the group",
        "built with no launcher",
    ],
)
def test_a_loader_finds_its_shard(three, subject):
    assert [rank["shard"] for rank in three[subject]] == [[0, 3], [1, 3], [2, 3]]
    assert steps(three[subject]) == unbroken(jobs.ids())


def test_a_process_group_shares_the_data_among_its_own_ranks(four):
    ranks = four["group"]
    assert [rank["shard"] for rank in ranks] == [[0, 2], [0, 2], [1, 2], [1, 2]]
    assert steps(ranks[0::2]) == steps(ranks[1::2]) == unbroken(jobs.ids())


@pytest.mark.parametrize(("dimension", "replicas", "peers"), [("dp", (0, 2), (1, 3)), ("tp", (0, 1), (2, 3))])
def test_peers_on_a_mesh_get_equal_bytes(four, folders, dimension, replicas, peers):
    replicas, peers = ([four[dimension][rank] for rank in ranks] for ranks in (replicas, peers))
    assert replicas == peers
    assert steps(replicas) == unbroken(jobs.images(folders / "images"))


def test_a_peek_on_one_rank_changes_nothing(two):
    assert steps(two["peeked"]) == unbroken(jobs.ids())


def test_ranks_may_mount_the_same_files_in_different_places(two, folders):
    assert steps(two["mounted elsewhere"]) == unbroken(jobs.images(folders / "images"))


def test_ranks_that_see_different_files_all_stop_before_a_batch(two):
    for rank in two["other files"]:
        assert rank["delivered"] == 0
        assert "The ranks see different data" in rank["message"]
        assert "the same files" in rank["message"]
