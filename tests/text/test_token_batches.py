import itertools
import json

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import feedline as fl
from feedline._plan.buckets import Bucket, Layout, TokenSteps
from feedline.testing import check
from tests.jobs import Job, flat, run
from tests.tokens import random_documents, records_of

DOCUMENTS = random_documents(150, longest=60)
RECORDS = fl.sequence(records_of(DOCUMENTS))


def ids(steps):
    return [[row["id"] for row in step] for step in steps]


@st.composite
def layouts(draw):
    sizes = draw(st.lists(st.integers(1, 12), min_size=1, max_size=4))
    capacities = sorted(draw(st.integers(1, 6)) for _ in sizes)
    members = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    return Layout(list(map(Bucket, members, capacities)), draw(st.sampled_from([None, 0])))


def walk(steps, lap, offset, most=None):
    parts = []
    for _ in range(steps.count(offset))[:most]:
        parts += [steps.micro_batch(lap, offset, part)[0].tolist() for part in range(steps.parts)]
        offset = steps.stop(lap, offset)
    return parts, offset


@settings(max_examples=400)
@given(layouts(), st.integers(1, 7), st.integers(1, 7), st.integers(0, 5), st.integers(0, 3))
def test_any_split_goes_on_from_any_other_through_one_sequence(layout, before, after, stop, lap):
    first, second = TokenSteps(layout, "keep", before), TokenSteps(layout, "keep", after)
    assert (first.obstacle(lap) is None) == (layout.records >= first.count() * before)
    assume(not first.obstacle(lap))
    head, offset = walk(first, lap, 0, stop)
    assert offset == first.start(lap, 0, len(head) // before)
    assume(not second.obstacle(lap, offset))
    tail, end = walk(second, lap, offset)
    assert all(head + tail)
    assert second.count(end) == 0
    assert flat(head + tail) == flat(walk(TokenSteps(layout, "keep", 1), lap, 0)[0])
    assert sorted(flat(head + tail)) == list(range(layout.records))


@pytest.mark.parametrize(("shards", "accumulate"), [(1, 1), (2, 2), (3, 1), (8, 1)])
def test_every_record_comes_once_within_the_budget_in_len_batches(shards, accumulate):
    data = RECORDS.shuffle().batch_by_tokens(200, max_records=9, collate=fl.Pad(0, multiple_of=8))
    with Job(data, shards, accumulate) as job:
        epochs = [[list(loader) for loader in job.loaders] for _ in range(2)]
    for epoch in epochs:
        assert {len(batches) for batches in epoch} == {len(job.loaders[0])}
        assert all(batch["input_ids"].size <= 200 and len(batch["id"]) <= 9 for batch in flat(epoch))
        found = {
            int(n): np.trim_zeros(row).tolist()
            for b in flat(epoch)
            for n, row in zip(b["id"], b["input_ids"], strict=True)
        }
        assert (sum(len(batch["id"]) for batch in flat(epoch)), found) == (150, dict(enumerate(DOCUMENTS)))
    assert len({frozenset(frozenset(batch["id"]) for batch in flat(epoch)) for epoch in epochs}) == 2


@pytest.mark.parametrize("shards", [2, 3, 6])
def test_per_step_gives_the_same_steps_and_resumes_on_any_divisor(shards):
    data = RECORDS.shuffle().batch_by_tokens(200, per_step=6)
    unbroken = ids(run(data, epochs=2, accumulate=6))
    with Job(data, shards, accumulate=None) as job:
        assert job.loaders[0].accumulate == 6 // shards
        head = ids(itertools.islice(job.steps(2), 3))
        state = job.loaders[-1].state_dict()
    assert head + ids(run(data, epochs=2, state=state, shards=2, accumulate=None)) == unbroken
    assert len(json.dumps(state)) < 1000


def test_per_step_refuses_a_split_that_does_not_fit():
    data = RECORDS.batch_by_tokens(200, per_step=6)
    with pytest.raises(ValueError, match="4 shards"):
        len(fl.Loader(data, shard=(0, 4)))
    with pytest.raises(ValueError, match="accumulate=3"):
        len(fl.Loader(data, shard=(0, 2), accumulate=2))


def test_padding_is_small():
    lengths = np.random.default_rng(0).lognormal(5, 0.5, 5000).astype(int) + 1
    data = fl.sequence(lengths).map(lambda n: np.ones(n, np.uint8)).cache(version="lengths")
    size = sum(batch["input_ids"].size for batch in data.shuffle().batch_by_tokens(4096))
    assert 0.97 < lengths.sum() / size <= 1


def test_a_record_over_the_budget_raises_unless_truncated_or_dropped():
    data = fl.sequence([{"input_ids": [1] * n, "labels": [2] * n} for n in (3, 11, 0)])
    with pytest.raises(fl.DataError, match=r"record 1: 11 tokens.*\n.*too_long"):
        len(data.batch_by_tokens(10))
    assert [b["labels"].tolist() for b in data.batch_by_tokens(10, too_long="drop")] == [[[2] * 3, [-100] * 3]]
    assert data.batch_by_tokens(10, too_long="truncate")[0]["labels"].tolist() == [[2] * 10]


def test_too_few_records_for_the_ranks_are_refused_padded_or_dropped():
    def batches(last):
        return RECORDS[:5].batch_by_tokens(60, max_records=1, last=last)

    with pytest.raises(fl.DataError, match='last="pad"'):
        run(batches("keep"), shards=3)
    assert sorted(row["id"] for row in flat(run(batches("pad"), shards=3)) if row["valid"]) == [0, 1, 2, 3, 4]
    assert len(flat(run(batches("drop"), shards=3))) == 3


def test_a_state_notices_other_lengths_and_another_budget():
    state = fl.Loader(RECORDS.batch_by_tokens(200)).state_dict()
    for other in (RECORDS.batch_by_tokens(300), fl.sequence(records_of(DOCUMENTS[::-1])).batch_by_tokens(200)):
        with pytest.raises(fl.StateError, match="batch_by_tokens"):
            fl.Loader(other).load_state_dict(state)


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_the_public_check_passes(workers):
    data = RECORDS.cache(version="records").filter(lambda record: record["id"] % 3).shuffle().repeat(2)
    check(data.batch_by_tokens(200), workers=workers)


def test_causal_labels_of_another_length_are_refused_beside_a_longer_record():
    records = [{"input_ids": [2, 3, 4], "labels": [2, 3, 4]}, {"input_ids": [5, 6], "labels": [6]}]
    with pytest.raises(fl.DataError, match="record 1: 'labels' is not one integer"):
        fl.sequence(records).batch(2, collate=fl.Pad(0, labels="causal"))[0]


def test_truncation_cuts_a_mask_of_floats_with_its_tokens():
    data = fl.sequence([{"input_ids": [2, 3, 4], "loss_mask": np.ones(3), "labels": [9]}])
    batch = data.batch_by_tokens(2, too_long="truncate")[0]
    assert (batch["loss_mask"].tolist(), batch["labels"].tolist()) == ([[1.0, 1.0]], [[9]])
