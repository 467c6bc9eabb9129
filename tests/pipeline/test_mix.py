import itertools
import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl
from feedline._plan.mixing import counts, deal, whole_weights
from feedline.testing import check
from tests.jobs import Job, flat, run
from tests.tokens import random_documents

SOURCES = {
    name: fl.sequence([f"{name}{n}" for n in range(size)]).shuffle()
    for name, size in zip("abc", (7, 500, 30), strict=True)
}


def mixed(size=None, may_change=False, **weights):
    return fl.mix({name: SOURCES[name] for name in weights}, weights, size, may_change=may_change)


def own_order(name, count):
    return flat(run(SOURCES[name].batch(500), epochs=-(-count // len(SOURCES[name]))))[:count]


def assert_each_goes_through_its_epochs(records):
    for name, count in Counter(record[0] for record in records).items():
        assert [record for record in records if record[0] == name] == own_order(name, count)


def take(data, steps, **options):
    with Job(data, **options) as job:
        return list(itertools.islice(job.steps(10**6), steps)), job.loaders[0].state_dict()


@given(st.lists(st.floats(0, 100), min_size=1, max_size=8).filter(any), st.sampled_from([0, 10**12]))
def test_every_prefix_is_near_the_weights_and_a_seek_lands_there(weights, start):
    whole, positions = whole_weights(weights), np.arange(start, start + 300)
    assert np.allclose(np.divide(whole, sum(whole)), np.divide(weights, sum(weights)), atol=1e-8)
    before, after = (counts(position, whole)[:, 0].tolist() for position in (start, start + 300))
    assert all(
        abs(count * sum(whole) - (start + 300) * w) < 1.5 * sum(whole) for count, w in zip(after, whole, strict=True)
    )
    dealt = list(deal(positions, whole))
    assert sorted(flat(places.tolist() for _, places, _ in dealt)) == list(range(300))
    assert all(nth.tolist() == list(range(before[source], after[source])) for source, _, nth in dealt)


def test_every_rank_gets_exact_proportions():
    for rank in range(3):
        for batch in fl.Loader(mixed(a=0.1, b=0.7, c=0.2).batch(30), shard=(rank, 3), steps=9, workers=0):
            assert Counter(record[0] for record in batch) == {"a": 1, "b": 7, "c": 2}


def test_a_small_source_cycles_in_new_orders_and_a_large_one_goes_on_across_epochs():
    records = flat(run(mixed(40, a=1, b=1).batch(8), epochs=3))
    assert_each_goes_through_its_epochs(records)
    assert own_order("a", 14)[:7] != own_order("a", 14)[7:]


@pytest.mark.parametrize(("temperature", "expected"), [(None, (4, 100)), (2, (2, 10)), (float("inf"), (6, 6))])
def test_weights_by_temperature(temperature, expected):
    data = fl.mix({"a": fl.sequence([0] * 4), "b": fl.sequence([1] * 100)}, size=sum(expected), temperature=temperature)
    assert tuple(np.bincount(list(data))) == expected


def test_mixed_packs_resume_from_4_ranks_on_2_and_then_3():
    parts = {str(seed): fl.sequence(random_documents(9 * seed, seed=seed)).shuffle(seed) for seed in (1, 8)}
    data = fl.mix({"1": parts["1"].pack(16), "8": parts["8"].pack(16, "whole")}, {"1": 2, "8": 1}).batch(12)
    steps, state = [], None
    for shards in (4, 2, 3):
        more, state = take(data, 5, shards=shards, state=state)
        steps += more
    assert steps == take(data, 15)[0]
    assert len(json.dumps(state)) < 1000


@pytest.mark.parametrize("size", [None, 25])
def test_new_weights_and_sources_go_on_where_each_was(size):
    records, state = [], None
    for weights in ({"a": 1, "b": 4}, {"a": 1, "b": 4}, {"b": 2, "c": 3}, {"b": 2, "c": 3}, {"a": 4, "b": 0, "c": 1}):
        steps, state = take(mixed(size, may_change=True, **weights).batch(5), 3, state=state, shards=2)
        assert Counter(record[0] for record in flat(steps)) == +Counter({name: 3 * w for name, w in weights.items()})
        records += flat(steps)
    assert_each_goes_through_its_epochs(records)


def test_a_changed_mix_is_refused_unless_allowed():
    _, state = take(mixed(a=1, b=1).batch(4), 1)
    reseeded = fl.mix({"a": SOURCES["a"].shuffle(1), "b": SOURCES["b"]}, {"a": 1, "b": 1})
    for other, message in ((mixed(a=1, b=3), "weights"), (mixed(a=1, c=1), "sources"), (reseeded, "of 'a' differ")):
        with pytest.raises(fl.StateError, match=f"{message}.*\n.*may_change"):
            fl.Loader(other.batch(4)).load_state_dict(state)
    assert take(mixed(b=5, a=5).batch(4), 1, state=state)[0] == take(mixed(a=1, b=1).batch(4), 2)[0][1:]
    with pytest.raises(fl.StateError, match="damaged"):
        fl.Loader(mixed(a=1, b=1).batch(4)).load_state_dict({**state, "mix": {"start": 0, "sources": {"a": 1}}})


def test_errors_name_the_source_and_its_record():
    data = fl.mix({"good": fl.sequence([1]), "bad": fl.sequence([1, 0])}, size=9).map(lambda n: 1 // n)
    with pytest.raises(ZeroDivisionError, match="record 1, in 'bad'"):
        list(data)
    with pytest.raises(fl.DataError, match="'a' of this mix is empty"):
        fl.mix({"a": fl.sequence([])}, {"a": 1})[0]


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_the_public_check_passes_on_a_mix_of_mixes(workers):
    noisy = SOURCES["c"].random_map(lambda record, rng: f"{record} {rng.random()}")
    check(fl.mix({"inner": mixed(a=1, b=2), "c": noisy}, {"inner": 3, "c": 1}, size=40).shuffle(), workers=workers)


@pytest.mark.parametrize("then", [lambda data: data.repeat_each(3), lambda data: data.repeat_each(3).repeat(2)])
def test_a_changed_mix_with_copies_goes_on_where_each_source_was(then):
    def data(weight):
        sources = {"a": fl.sequence(range(100)), "b": fl.sequence(range(100, 200))}
        return then(fl.mix(sources, {"a": weight, "b": 1}, size=8, may_change=True)).batch(8)

    with Job(data(1)) as job:
        before, state = set(flat(job.steps(1))), job.loaders[0].state_dict()
    after, given = set(flat(run(data(3), epochs=2, state=state))), len(before) // 2
    assert after == {*range(given, given * 5 // 2), *range(100 + given, 100 + given * 3 // 2)}
