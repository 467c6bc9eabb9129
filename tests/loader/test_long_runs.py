"""`Loader.skip`, and a larger `steps=` at a resume, against an unbroken run."""

import itertools
import json
import warnings

import pytest

import feedline as fl
from tests.contract.pipelines import Squares
from tests.jobs import Job, rows, run
from tests.loader.test_resume import stopped

NUMBERS = fl.sequence(range(22)).shuffle()
DOCUMENTS = fl.sequence([{"input_ids": [2 + n] * (1 + n % 4)} for n in range(22)]).shuffle()
CASES = {
    "passes": (NUMBERS.batch(4), {}),
    "repeated batches": (NUMBERS.batch(8, "drop").repeat(2), {}),
    "steps": (NUMBERS.batch(4), {"steps": 5, "accumulate": 2}),
    "ramp": (NUMBERS.batch({0: 2, 9: 4, 40: 6}), {"steps": 5}),
    "endless": (NUMBERS.repeat().batch(4), {}),
    "tokens": (DOCUMENTS.batch_by_tokens(8), {"accumulate": 2}),
    "stream": (DOCUMENTS.stream(2).pack(3).batch({0: 2, 9: 4}), {"steps": 5, "accumulate": 2}),
    "one pass": (NUMBERS.stream(4).filter(bool).batch(4), {}),
}


def loader_for(name):
    data, options = CASES[name]
    return fl.Loader(data, workers=0, **options)


def batches(loader):
    """Each batch with its epoch, from loops that set the epoch as most programs do."""
    while True:
        loader.set_epoch(epoch := loader.epoch)
        yield from ((epoch, rows(batch)) for batch in loader)


def some(items, count):
    return list(itertools.islice(items, count))


def position(loader):
    return {key: value for key, value in loader.state_dict().items() if key != "lanes"}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(("before", "skipped"), [(0, 2), (1, 0), (1, 4), (2, 4), (3, 14), (6, 6)])
def test_a_skip_equals_reading_and_shows_in_the_state(name, before, skipped):
    reading, skipping, resumed = (loader_for(name) for _ in range(3))
    read, rest, each = batches(reading), batches(skipping), reading.accumulate
    some(read, (before + skipped) * each)
    some(rest, before * each)
    skipping.skip(skipped)
    assert (skipping.epoch, position(skipping)) == (reading.epoch, position(reading))
    resumed.load_state_dict(json.loads(json.dumps(skipping.state_dict())))
    expected = some(read, 7)
    assert some(rest, 7) == expected
    with warnings.catch_warnings(action="ignore"):
        assert some(batches(resumed), 7) == expected


@pytest.mark.parametrize("name", CASES)
def test_skips_add_up_after_a_loaded_state_and_a_peek_does_not_count(name):
    first, second = loader_for(name), loader_for(name)
    read = batches(first)
    some(read, 2 * first.accumulate)
    second.load_state_dict(first.state_dict())
    next(iter(second))
    second.skip(1)
    second.skip(5)
    assert some(batches(second), 4) == some(read, 6 * first.accumulate + 4)[-4:]


@pytest.mark.parametrize("executor", ["thread", pytest.param("process", marks=pytest.mark.slow)])
@pytest.mark.parametrize("records", [NUMBERS, NUMBERS.stream(4)])
def test_batches_that_were_made_ahead_are_not_delivered(records, executor):
    data = records.batch(4, collate=list)
    with Job(data, shards=2, steps=9, workers=1, executor=executor, prefetch=4) as job:
        steps = job.steps(1)
        found = some(steps, 2)
        for loader in job.loaders:
            loader.skip(3)
        found += steps
    expected = run(data, steps=9)
    assert found == expected[:2] + expected[5:]


def test_a_skip_of_a_trillion_steps_reads_no_record():
    class Noting(Squares):
        def read(self, ids):
            reads.extend(ids.tolist())
            return ids.tolist()

    reads = []
    loader = fl.Loader(fl.Dataset(Noting(1000)).batch(8), workers=0)
    loader.skip(10**12 + 2)
    assert (loader.epoch, reads) == (10**12 // 125, [])
    assert next(iter(loader)).tolist() == reads == list(range(16, 24))


def test_a_skip_follows_a_change_of_split():
    data = NUMBERS.batch(per_shard=2)
    state = stopped(data, 1, shards=4)[1]
    loader = fl.Loader(data, workers=0)
    loader.load_state_dict(state)
    loader.skip(9)
    assert [rows(batch) for batch in loader] == run(data, epochs=2, state=state)[9:]


def test_a_skip_inside_a_step_or_backwards_is_refused_and_moves_nothing():
    loader = loader_for("steps")
    read = batches(loader)
    found = some(read, 1)
    with pytest.raises(RuntimeError, match="after a step's last micro-batch"):
        loader.skip(1)
    with pytest.raises(ValueError, match="at least 0"):
        loader.skip(-1)
    assert found + some(read, 3) == some(batches(loader_for("steps")), 4)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("data", [NUMBERS.batch(4), NUMBERS.stream(2).batch({0: 2, 300: 4})])
def test_a_finished_run_of_100_steps_goes_on_at_step_100_of_200(data):
    first, longer = (fl.Loader(data, steps=steps, workers=0) for steps in (100, 200))
    head = [rows(batch) for batch in first]
    longer.load_state_dict(first.state_dict())
    assert (longer.epoch, longer.state_dict()["step"]) == (0, 100)
    assert head + [rows(batch) for batch in longer] == run(data, steps=200)


@pytest.mark.parametrize("name", ["ramp", "stream"])
@pytest.mark.parametrize("stop", [3, 10, 13, 20, 27])
@pytest.mark.parametrize("steps", [7, 10])
def test_a_larger_steps_goes_on_as_an_unbroken_run_of_it(name, stop, steps):
    data, options = CASES[name]
    first, longer, unbroken = (fl.Loader(data, workers=0, **options | {"steps": n}) for n in (5, steps, steps))
    read = batches(unbroken)
    some(batches(first), stop), some(read, stop)
    longer.load_state_dict(first.state_dict())
    assert longer.epoch == unbroken.epoch
    assert some(batches(longer), 9) == some(read, 9)


@pytest.mark.parametrize("steps", [4, None])
def test_a_smaller_steps_is_refused(steps):
    with pytest.raises(fl.StateError, match="Use steps=5 or more"):
        fl.Loader(NUMBERS.batch(4), steps=steps).load_state_dict(stopped(NUMBERS.batch(4), 2, steps=5)[1])


def test_a_stream_of_64_lanes_on_4096_ranks_is_told_of_lanes():
    data = fl.sequence(range(9999)).stream().batch(4096)
    with pytest.warns(UserWarning, match="64 lanes for 4096 ranks.*lanes=4096"):
        next(iter(fl.Loader(data, shard=(7, 4096), steps=1, workers=0)))
    with warnings.catch_warnings(action="error"):
        next(iter(fl.Loader(data, shard=(7, 64), steps=1, workers=0)))


@pytest.mark.filterwarnings("error")
def test_explain_warns_of_steps_before_a_change_of_the_mix():
    def mixed(weight):
        return fl.Loader(fl.mix({"a": NUMBERS, "b": NUMBERS}, {"a": 1, "b": weight}, may_change=True).batch(4), steps=9)

    (first := mixed(1)).skip(3)
    (same := mixed(1)).load_state_dict(first.state_dict())
    assert same.explain(1) == first.explain(1)
    (other := mixed(3)).load_state_dict(first.state_dict())
    assert sum("'b'" in record.where for record in other.explain(3).records) == 3
    with pytest.warns(UserWarning, match="may not be the records"):
        other.explain(1)


def test_a_schedule_from_json_is_told_to_convert_its_keys():
    with pytest.raises(TypeError, match=r"convert them with int\(\)"):
        fl.mix({"a": NUMBERS}, json.loads('{"0": {"a": 1}}'))
