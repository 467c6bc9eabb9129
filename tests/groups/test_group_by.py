"""`batch(group_by=)`: every step holds one value, and the promises of `batch` hold."""

import itertools
import pickle
from collections import Counter

import cloudpickle
import numpy as np
import pytest

import feedline as fl
from feedline._loader.loader import runner_of
from feedline._plan.interleave import Interleave
from feedline.testing import check
from tests.jobs import Job, flat, run

COUNTS = {"de": 19, "en": 30, "fr": 5, "it": 8}
KINDS = np.random.default_rng(0).permutation([kind for kind, count in COUNTS.items() for _ in range(count)]).tolist()
DATA = fl.sequence([{"id": number, "kind": kind} for number, kind in enumerate(KINDS)])


def grouped(data=None, size=8, **options):
    return (DATA.shuffle(3) if data is None else data).batch(size, group_by="kind", **options)


def ids(steps):
    return [[row["id"] for row in step if row.get("valid", True)] for step in steps]


def kind_of(step):
    (kind,) = {KINDS[row["id"]] for row in step}
    return kind


def add_noise(record, rng):
    return {**record, "noise": rng.random()}


ORDERS = {
    "as stored": lambda data: data,
    "shuffled": lambda data: data.shuffle(3),
    "windowed": lambda data: data.shuffle(3, window=1, lanes=4),
    "repeated": lambda data: data.shuffle(3).repeat(2),
    "repeat_each": lambda data: data.shuffle(3, window=1, lanes=2).repeat_each(2),
}


@pytest.mark.filterwarnings("ignore:Every epoch is empty")
@pytest.mark.parametrize("last", ["keep", "drop", "pad"])
@pytest.mark.parametrize("order", ORDERS)
def test_a_group_is_batched_as_if_it_were_alone(order, last):
    steps = run(grouped(ORDERS[order](DATA), last=last), epochs=2, shards=2)
    for kind in COUNTS:
        alone = fl.sequence([record for record in DATA if record["kind"] == kind])
        assert [step for step in steps if kind_of(step) == kind] == run(ORDERS[order](alone).batch(8, last), epochs=2)


@pytest.mark.parametrize(("shards", "accumulate"), [(1, 1), (3, 1), (2, 2)])
def test_every_record_comes_once_in_an_exact_number_of_steps(shards, accumulate):
    with Job(grouped(), shards, accumulate) as job:
        assert {len(loader) for loader in job.loaders} == {(3 + 4 + 1 + 1) * accumulate}
        first, second = list(job.steps(1)), list(job.steps(2))
    for steps in (first, second):
        assert sorted(flat(ids(steps))) == list(range(len(KINDS)))
        assert Counter(map(kind_of, steps)) == {"de": 3, "en": 4, "fr": 1, "it": 1}
    assert list(map(kind_of, first)) != list(map(kind_of, second))


@pytest.mark.parametrize(("before", "after"), [(4, 1), (1, 3), (4, 2)])
@pytest.mark.slow
def test_a_resume_on_other_shards_loses_and_repeats_nothing(before, after):
    """On 4 shards, the 3 last records of "de" borrow one from the step before."""
    data = grouped()
    unbroken = run(data, epochs=2)
    for stop in range(1, 11):
        with Job(data, before) as job:
            head = list(itertools.islice(job.steps(2), stop))
            state = job.loaders[-1].state_dict()
        steps = head + run(data, epochs=2, shards=after, state=state)
        assert flat(steps) == flat(unbroken)
        assert list(map(kind_of, steps)) == list(map(kind_of, unbroken))


def test_explain_and_indexing_tell_the_steps_that_come():
    data = grouped(last="pad")
    loader, steps = fl.Loader(data, shard=(0, 3)), run(data, epochs=2, shards=3)
    for number, step in enumerate(steps):
        planned = loader.explain(number % 9, epoch=number // 9).records
        assert [(record.id, record.valid) for record in planned] == [(row["id"], row["valid"]) for row in step]
    assert data[7]["id"].tolist() == [row["id"] for row in steps[7]]


def test_epochs_of_a_fixed_length_go_on_through_endless_data():
    expected = ids(run(grouped(), epochs=3))
    assert ids(run(grouped(DATA.shuffle(3).repeat()), epochs=2, steps=11)) == expected[:22]
    loader = fl.Loader(grouped(), steps=11, workers=0)
    loader.set_epoch(1)
    assert [batch["id"].tolist() for batch in loader] == expected[11:22]


@pytest.mark.slow
def test_a_cached_slice_keeps_its_records():
    data = DATA.shuffle(1)[10:50].cache(version="groups")
    steps = run(grouped(data), epochs=2)
    assert Counter(flat(ids(steps))) == {record["id"]: 2 for record in data}
    assert set(map(kind_of, steps)) == set(COUNTS)


def test_per_shard_steps_grow_and_resume_at_the_same_size():
    data = DATA.shuffle().batch(per_shard=2, last="pad", group_by="kind")
    unbroken = run(data, shards=4)
    assert unbroken == run(DATA.shuffle().batch(8, "pad", group_by="kind"))
    with Job(data, shards=4) as job:
        list(itertools.islice(job.steps(1), 5))
        inside = job.loaders[0].state_dict()
        list(job.steps(1))
        at_the_end = job.loaders[0].state_dict()
    assert run(data, shards=2, accumulate=2, state=inside) == unbroken[5:]
    with pytest.raises(fl.StateError, match="cut into steps of 8 records, and steps now have 6"):
        run(data, shards=3, state=inside)
    assert sorted(flat(ids(run(data, epochs=2, shards=3, state=at_the_end)))) == list(range(len(KINDS)))
    check(data, workers=0)


def test_a_group_too_small_for_the_ranks_is_named_before_the_first_batch():
    with pytest.raises(fl.DataError, match=r"The group kind='fr' has 5 records.* cannot fill 6 .*\n.*last=\"pad\""):
        next(iter(fl.Loader(grouped(size=12), shard=(0, 6))))
    with pytest.raises(fl.DataError, match="A step of 2 records cannot fill 3"):
        next(iter(fl.Loader(grouped(size=2), shard=(0, 3))))
    assert len(run(grouped(size=12, last="pad"), shards=6)) == 7


def test_an_adapter_fills_short_steps_and_gathers_results_in_the_datasets_order():
    data = grouped(DATA[::-1])
    with Job(data, shards=6) as job:
        for loader in job.loaders:
            runner_of(loader).bind(fill_last=True)
        schedule = runner_of(loader).schedule()
        steps = list(job.steps(1))
    assert ids(steps) == ids(run(data))
    assert len(list(map(kind_of, steps))) == 9
    ranks = np.concatenate(list(schedule.delivered(schedule.at(0))))
    assert np.array(flat(ids(steps)))[ranks.argsort()].tolist() == list(range(len(KINDS)))[::-1]
    assert schedule.records_per_epoch() == len(KINDS)


def test_a_state_is_refused_where_its_offset_would_mean_other_records():
    with Job(grouped()) as job:
        next(job.steps(1))
        state = job.loaders[0].state_dict()
    others = fl.sequence([{"kind": kind} for kind in KINDS[::-1]]).shuffle(3)
    for data in (grouped(others), grouped(last="drop"), grouped(size=4), DATA.shuffle(3).batch(8)):
        with pytest.raises(fl.StateError, match="was saved with"):
            run(data, state=state)
    for offset, problem in [(state["offset"] + (7 << 20), "starts no step"), (8 + (800 << 20), "past the data")]:
        with pytest.raises(fl.StateError, match=problem):
            run(grouped(), state=state | {"offset": offset})


def test_what_cannot_be_grouped_is_refused_with_a_remedy():
    with pytest.raises(ValueError, match=r"group_by= needs a dataset.*\nLeave out stream"):
        grouped(DATA.stream())
    with pytest.raises(ValueError, match=r"cannot follow mix.*\n.*concat"):
        grouped(fl.mix({"a": DATA}))
    with pytest.raises(ValueError, match="same in every epoch"):
        grouped(DATA.random_map(add_noise))
    with pytest.raises(TypeError, match="group_by takes the name of one field"):
        DATA.batch(8, group_by=len)
    with pytest.raises(fl.DataError, match=r"(?s)group_by.*'language'"):
        len(DATA.batch(8, group_by="language"))
    with pytest.raises(ValueError, match="cannot be sliced"):
        grouped()[:2]


def test_no_records_make_no_steps():
    assert list(grouped(DATA[:0])) == []


def test_a_pickled_dataset_gives_the_same_steps():
    data = grouped(ORDERS["windowed"](DATA))
    assert run(data) == run(pickle.loads(cloudpickle.dumps(data)))


@pytest.mark.parametrize("seed", [None, 1])
def test_each_groups_steps_come_in_order_and_spread_over_a_long_lap(seed):
    counts, joined = np.array([2500, 0, 1, 900, 2, 40]), np.array([1, 0, 0, 0, 1, 1])
    interleave = Interleave(counts, joined, seed)
    groups, nths = np.array([interleave.step(5, index) for index in range(counts.sum())]).T
    for group, count in enumerate(counts):
        (places,) = np.nonzero(groups == group)
        assert nths[places].tolist() == list(range(count))
        assert not joined[group] or places[-1] - places[-2] == 1
    shares = [(part == 3).mean() for part in np.array_split(groups, 6)]
    assert (0.2 < min(shares) < max(shares) < 0.33) == (seed is not None)


def test_the_order_never_changes():
    assert ids(run(grouped(), epochs=2))[8:11] == [
        [6, 8, 52, 39, 43],
        [61, 49, 2, 48, 38, 44, 55, 28],
        [20, 23, 50, 54, 36, 9, 58, 57],
    ]
    interleave = Interleave(np.array([10**9, 3 * 10**8, 7]), np.array([1, 0, 1]), 2)
    assert [interleave.step(3, index) for index in (0, 10**9, 13 * 10**8 + 6)] == [
        (0, 0),
        (0, 769230769),
        (0, 999999999),
    ]


@pytest.mark.slow
def test_the_public_check_passes():
    check(grouped(DATA.shuffle().filter(lambda record: record["id"] % 7).skip_errors(), last="pad"))


@pytest.mark.slow
def test_loss_weights_add_up_to_each_steps_mean():
    from feedline.torch import Loader

    loaders = [Loader(grouped(), shard=(n, 3), loss_weight="records", workers=0) for n in range(3)]
    for step in zip(*loaders, strict=True):
        mean = np.mean([(batch["id"].double().mean() * batch["loss_weight"]).item() for batch in step])
        assert mean == pytest.approx(np.concatenate([batch["id"] for batch in step]).mean())
