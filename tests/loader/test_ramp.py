"""`batch` with a schedule of sizes, against a walk over the records."""

import itertools
import pickle
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import feedline as fl
from feedline._plan.ramp import RampedSteps
from feedline._plan.steps import FixedSteps
from feedline.testing import check
from tests.jobs import Job, flat, run
from tests.loader.test_resume import stopped

pytestmark = pytest.mark.filterwarnings("ignore:A step of", "ignore:.*no cursor")

RAMP = {0: 4, 10: 8, 45: 12}
NUMBERS = fl.sequence(range(30)).shuffle()
DOCUMENTS = fl.sequence([{"input_ids": list(range(2 + n, 9 + n))} for n in range(30)]).shuffle()


def walked(schedule, length, last):
    """Each step's lap, offset and number of records."""
    lap = offset = 0
    while True:
        size = schedule[max(key for key in schedule if key <= lap * (length or 0) + offset)]
        left = size if length is None else length - offset
        if left == 0 or (left < size and last == "drop"):
            lap, offset = lap + 1, 0
        else:
            yield lap, offset, min(size, left)
            offset += min(size, left)


schedules = st.builds(
    lambda first, later: {0: first} | later,
    st.integers(1, 9),
    st.dictionaries(st.integers(1, 90), st.integers(1, 9), max_size=4),
)


@settings(max_examples=150)
@given(schedules, st.none() | st.integers(9, 25), st.sampled_from(["keep", "drop", "pad"]), st.integers(1, 4))
def test_any_step_is_found_by_arithmetic_and_an_obstacle_is_foreseen(schedule, length, last, parts):
    ramp = RampedSteps(FixedSteps(length, schedule[0], last, parts), tuple(sorted(schedule.items())))
    steps = list(itertools.islice(walked(schedule, length, last), 150))
    cannot_lend = any(
        size < parts and (offset == 0 or before + size < 2 * parts)
        for (_, _, before), (_, offset, size) in itertools.pairwise(steps)
    )
    assert bool(ramp.obstacle()) == (last != "pad" and (min(schedule.values()) < parts or cannot_lend))
    if ramp.obstacle():
        return
    places = [(lap, length - parts if last == "keep" and size < parts else offset) for lap, offset, size in steps]
    for start, count in itertools.product((0, 3, 8), (0, 1, 2, 5, 17, 140)):
        assert ramp.ahead(*places[start], count) == places[start + count]
    assert [ramp.settled(lap, ramp.stop(lap, offset)) for lap, offset in places[:40]] == places[1:41]
    assert ramp.count_in_laps(3) == (length and sum(lap < 3 for lap, _, _ in steps))


def test_the_sizes_change_at_the_first_step_that_starts_at_or_after_a_key():
    steps = run(fl.sequence(range(30)).batch(RAMP), epochs=3, steps=3)
    assert [(step[0], len(step)) for step in steps] == [
        *[(0, 4), (4, 4), (8, 4), (12, 8), (20, 8), (28, 2)],
        *[(0, 8), (8, 8), (16, 12)],
    ]


RECORDS = {
    "finite": NUMBERS,
    "repeated": NUMBERS.repeat(),
    "windowed": fl.sequence(range(30)).shuffle(window=2, lanes=4),
    "mix": fl.mix({"a": NUMBERS, "b": fl.sequence(range(100, 107))}, {"a": 2, "b": 1}),
    "packed": DOCUMENTS.pack(7),
    "stream": NUMBERS.stream(4),
    "packed stream": DOCUMENTS.stream(2).pack(5),
}


@pytest.mark.parametrize(
    "name", [n if n in ("finite", "stream") else pytest.param(n, marks=pytest.mark.slow) for n in RECORDS]
)
def test_a_ramp_cuts_the_same_records_alike_on_any_ranks_and_after_a_resume(name):
    data = RECORDS[name].batch(RAMP)
    steps = run(data, epochs=2, steps=5)
    singles = iter(flat(run(RECORDS[name].batch(1), steps=len(flat(steps)))))
    length = 30 if name in ("finite", "windowed", "packed") else None
    for step, (_, _, size) in zip(steps, walked(RAMP, length, "keep"), strict=False):
        assert sorted(step, key=str) == sorted(itertools.islice(singles, size), key=str)
    for stop in (2, 4, 7):
        head, state = stopped(data, stop, steps=5, shards=2)
        assert head + run(data, epochs=2, steps=5, accumulate=2, state=state) == steps
    check(data, steps=5, shards=[2], workers=0)


def test_len_and_explain_are_exact_in_every_epoch():
    with Job(NUMBERS.batch(RAMP, last="pad"), shards=3, accumulate=2, steps=4) as job:
        loader = pickle.loads(pickle.dumps(job.loaders[0]))
        explained = [loader.explain(step, epoch).records for epoch in range(3) for step in range(4)]
        assert len(loader) == 8
        assert [[{"data": r.id, "valid": r.valid} for r in step] for step in explained] == list(job.steps(3))


def test_a_step_far_into_the_run_is_explained_without_a_walk():
    loader = fl.Loader(fl.sequence(range(1000)).repeat().batch({0: 2, 10**12: 5}), steps=10**12)
    assert [record.id for record in loader.explain(10**12 // 2 + 3).records] == [15, 16, 17, 18, 19]


def test_the_dataset_itself_gives_its_first_passes():
    data = NUMBERS.batch(RAMP)
    assert (len(data), [len(step) for step in data]) == (6, [4, 4, 4, 8, 8, 2])
    assert [len(step) for step in data.repeat(2)][6:] == [8, 8, 12, 2]
    uneven = fl.stream(lambda lane, lanes: range(9) if lane == 3 else (), lanes=4).batch({0: 1, 99: 4})
    assert flat(step["data"][step["valid"]] for step in uneven) == list(range(9))


@pytest.mark.slow  # It imports torch.
@pytest.mark.parametrize("by", ["records", "labels"])
def test_loss_weights_give_each_steps_mean(by):
    from feedline.torch import Loader

    data = fl.sequence([{"input_ids": [2] * (2 + n % 5)} for n in range(30)]).shuffle()
    data = data.batch({0: 5, 10: 9}, collate=fl.Pad(0, labels="causal"))
    loaders = [iter(Loader(data, shard=(n, 2), accumulate=2, steps=4, loss_weight=by, workers=0)) for n in (0, 1)]
    for size in (5, 5, 9, 7):
        step = [next(loader) for loader in loaders for _ in range(2)]
        assert sum(len(batch["labels"]) for batch in step) == size
        counts = np.array([len(b["labels"]) if by == "records" else (b["labels"] != -100).sum() for b in step])
        assert [float(batch["loss_weight"]) for batch in step] == pytest.approx(2 * counts / counts.sum())


@pytest.mark.parametrize("records", [NUMBERS, NUMBERS.stream(4)])
@pytest.mark.parametrize(
    ("before", "after", "stop"),
    [
        (4, RAMP, 3),
        (RAMP, 4, 3),
        (RAMP, {0: 4, 11: 6}, 3),
        (RAMP, {0: 4, 6: 4, 12: 8, 19: 5}, 4),
        ({0: 4}, RAMP, 0),
    ],
)
def test_a_schedule_that_differs_only_in_the_future_resumes(records, before, after, stop):
    head, state = stopped(records.batch(before), stop, steps=9)
    assert head + run(records.batch(after), steps=9, state=state) == run(records.batch(after), steps=9)


@pytest.mark.parametrize(
    ("after", "stop"), [({0: 2, 10: 8}, 1), ({0: 4, 8: 8}, 3), (4, 4), (8, 4), ({0: 4, 13: 8}, 4), ({0: 4, 10: 8}, 9)]
)
def test_a_schedule_that_differs_in_the_past_is_refused(after, stop):
    state = stopped(NUMBERS.batch(RAMP), stop, steps=20)[1]
    with pytest.raises(fl.StateError, match=r"batch\(.*batch\("):
        fl.Loader(NUMBERS.batch(after), steps=20).load_state_dict(state)


def test_the_size_of_a_step_that_has_begun_is_in_the_past():
    loader = fl.Loader(NUMBERS.batch(RAMP), accumulate=2, steps=9, workers=0)
    list(itertools.islice(loader, 7))
    assert loader.state_dict()["data"]["batching"] == "batch({0: 4, 12: 8})"
    with pytest.raises(fl.StateError, match="has not been reached"):
        fl.Loader(NUMBERS.batch({0: 4, 10: 6}), accumulate=2, steps=9).load_state_dict(loader.state_dict())


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: NUMBERS.batch({5: 4}), ValueError, "must start at 0, and this one starts at 5"),
        (lambda: NUMBERS.batch({}), ValueError, "is empty"),
        (lambda: NUMBERS.batch({0: 4, -1: 2}), ValueError, "key of size must be at least 0"),
        (lambda: NUMBERS.batch({0: 4, 1e6: 8}), TypeError, "key of size must be a whole number"),
        (lambda: NUMBERS.batch({0: 4, 9: 0}), ValueError, "size must be at least 1"),
        (lambda: NUMBERS.batch(per_shard=RAMP), TypeError, "per_shard takes no schedule"),
        (lambda: NUMBERS.batch(RAMP)[:2], ValueError, "cannot be sliced"),
        (lambda: fl.Loader(NUMBERS.batch(RAMP)), ValueError, "needs steps="),
        (lambda: run(NUMBERS.batch({0: 8, 10**9: 3}), shards=4, steps=1), fl.DataError, "key 1000000000.*3 records"),
        (lambda: run(NUMBERS.stream(4).batch({0: 8, 99: 3}), accumulate=4, steps=1), fl.DataError, "key 99"),
        (lambda: run(NUMBERS.batch({0: 10, 900: 4}), shards=4, steps=1), fl.DataError, "last 2 records"),
        (lambda: run(NUMBERS.batch({0: 4, 900: 31}, "drop"), steps=1), fl.DataError, "30 records make no step of 31"),
        (lambda: run(NUMBERS[:0].batch(RAMP), steps=1), fl.DataError, "0 records make no step"),
    ],
)
def test_a_bad_schedule_is_refused_before_the_first_batch(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_a_later_size_that_moves_the_lanes_is_warned_of_at_the_start():
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match="A step of 6 records"):
        run(NUMBERS.stream(4).batch({0: 4, 400: 6}), shards=2, steps=1)


def test_a_changed_mix_needs_the_cursors_of_the_lanes_that_a_later_size_brings():
    def mixed(weight):
        sources = {"a": NUMBERS.stream(4), "b": fl.sequence(range(100, 130)).stream(4)}
        return fl.mix(sources, {"a": 1, "b": weight}, may_change=True).batch({0: 2, 16: 4})

    loader = fl.Loader(mixed(2), shard=(0, 2), steps=20, workers=0)
    loader.load_state_dict(stopped(mixed(1), 4, shards=2, steps=20)[1])
    with pytest.raises(fl.StateError, match="gather_state"):
        next(iter(loader))
