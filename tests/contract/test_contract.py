"""Promises 1 to 4, over every pipeline."""

import itertools
import json
import pickle

import cloudpickle
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import feedline as fl
from feedline.testing import check
from tests.contract.pipelines import PIPELINES
from tests.jobs import Job, flat, rows, run

pytestmark = pytest.mark.filterwarnings("ignore:Every epoch is empty", "ignore:.*a full shuffle")

splits = st.fixed_dictionaries(
    {"shards": st.integers(1, 4), "accumulate": st.integers(1, 2), "workers": st.integers(0, 2)}
)
sizes = st.sampled_from([8, 16, 17, 37])
policies = st.sampled_from(["keep", "drop", "pad"])
few = settings(max_examples=12)
STEP = 16
QUICK = ("shuffle", "slice", "file_list", "cache", "mix", "jsonl")


@pytest.fixture(
    scope="module", params=[name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in PIPELINES]
)
def build(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("contract")
    return lambda size: PIPELINES[request.param](folder, size)


def assert_same_steps(found, expected, remainder, parts):
    """A last step that had to borrow is the same only together with the one before."""
    assert len(found) == len(expected)
    assert sorted(flat(found), key=str) == sorted(flat(expected), key=str)
    if not 0 < remainder < parts:
        assert found == expected


def parts_of(*splits):
    return max(split["shards"] * split["accumulate"] for split in splits)


@few
@given(size=sizes, last=policies, split=splits)
def test_steps_are_the_same_under_any_split(build, size, last, split):
    data = build(size).batch(STEP, last=last)
    remainder = size % STEP if last == "keep" else 0
    assert_same_steps(run(data, epochs=2, **split), run(data, epochs=2), remainder, parts_of(split))


@few
@given(size=sizes, last=policies, before=splits, after=splits, stop=st.integers(0, 6), rank=st.integers(0, 3))
def test_any_ranks_state_resumes_under_any_split(build, size, last, before, after, stop, rank):
    data = build(size).batch(STEP, last=last)
    remainder = size % STEP if last == "keep" else 0
    with Job(data, **before) as job:
        head = list(itertools.islice(job.steps(3), stop))
        state = job.loaders[rank % before["shards"]].state_dict()
    assume(not (remainder and state["offset"] and size - state["offset"] < parts_of(after)))
    assert len(json.dumps(state)) < 1000
    tail = run(data, epochs=3, state=state, **after)
    assert_same_steps(head + tail, run(data, epochs=3), remainder, parts_of(before, after))


@few
@given(size=sizes, last=policies, split=splits)
def test_len_is_exact_on_every_rank_in_every_epoch(build, size, last, split):
    with Job(build(size).batch(STEP, last=last), **split) as job:
        counts = {sum(1 for _ in loader) for loader in job.loaders for _ in range(2)}
        assert counts == {len(loader) for loader in job.loaders}
        assert len(counts) == 1


@few
@given(size=sizes, last=policies, split=splits)
def test_every_record_comes_once_an_epoch(build, size, last, split):
    with Job(build(size).batch(STEP, last=last), **split) as job:
        for epoch in (1, 2):
            ids = [row["id"] for row in flat(job.steps(epoch)) if row.get("valid", True)]
            assert len(ids) == len(set(ids)) == (size - size % STEP if last == "drop" else size)
            assert set(ids) <= set(range(size))


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_the_public_check_passes(build, workers):
    check(build(37).batch(STEP, last="pad"), workers=workers)


def test_a_state_saved_inside_a_step_resumes_under_the_same_split(build):
    data = build(37).batch(STEP)
    options = {"shard": fl.Shard(1, 2), "accumulate": 2, "workers": 0}
    unbroken = [rows(batch) for batch in fl.Loader(data, **options)]
    for stop in range(len(unbroken)):
        first, second = fl.Loader(data, **options), fl.Loader(data, **options)
        head = [rows(batch) for batch in itertools.islice(first, stop)]
        second.load_state_dict(first.state_dict())
        assert head + [rows(batch) for batch in second] == unbroken


def test_indexing_and_iteration_see_epoch_0(build):
    data = build(17)
    steps = run(data.batch(STEP))
    ids = [row["id"] for row in flat(steps)]
    assert [record["id"] for record in data] == [data[index]["id"] for index in range(len(data))] == ids
    assert [rows(batch) for batch in data.batch(STEP)] == steps


def test_a_pickled_dataset_gives_the_same_steps(build):
    data = build(17).batch(STEP)
    assert run(pickle.loads(cloudpickle.dumps(data))) == run(data)


@pytest.mark.filterwarnings("ignore:A step of")
def test_a_ramp_that_skips_and_is_extended_on_other_ranks_gives_the_unbroken_steps(build):
    data = build(16).batch({0: 4, 6: 8, 30: 16})
    with Job(data, shards=2, steps=4) as job:
        job.loaders[0].skip(3)
        state = job.loaders[0].state_dict()
    steps = run(data, steps=6)
    assert [len(step) for step in steps] == [4, 4, 8, 8, 8, 16]
    assert run(data, shards=3, steps=6, state=state) == steps[3:]
