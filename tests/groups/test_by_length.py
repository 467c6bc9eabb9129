"""`batch_by_length`: token batches for a field that holds a number."""

import itertools
from dataclasses import dataclass

import numpy as np
import pytest

import feedline as fl
from feedline._ops.operation import Operation
from feedline.testing import check
from tests.jobs import Job, flat, run

SECONDS = np.random.default_rng(0).uniform(1, 30, 3000).tolist()


def clips(seconds):
    return fl.sequence([{"id": number, "duration": each} for number, each in enumerate(seconds)])


def in_form(data, form):
    return data if form == "dataset" else data.stream(2)


def real(batches):
    return [batch["id"][batch.get("valid", slice(None))].tolist() for batch in batches]


@dataclass(frozen=True)
class Sound(Operation):
    """A built-in decoder that draws random numbers, and fails on some records."""

    bad: frozenset = frozenset()
    tag, is_random, writes = "Sound", True, ("audio",)

    def apply(self, records, context):
        if any(record["id"] in self.bad for record in records):
            raise fl.DataError("bad sound")
        return [{**record, "audio": np.ones(int(record["duration"] * 4), np.float32)} for record in records]


@pytest.mark.parametrize("form", ["dataset", "stream"])
@pytest.mark.slow
def test_speech_keeps_the_budget_with_under_5_percent_padding(form):
    batches = real(in_form(clips(SECONDS).shuffle(), form).batch_by_length(200, key="duration"))
    assert sorted(flat(batches)) == list(range(len(SECONDS)))
    padded = [len(batch) * max(SECONDS[number] for number in batch) for batch in batches if batch]
    assert max(padded) <= 200
    assert np.mean(padded) > 175
    assert 1 - sum(SECONDS) / sum(padded) < 0.05


@pytest.mark.parametrize("form", ["dataset", "stream"])
@pytest.mark.parametrize(
    ("length", "most", "fitting"),
    [(10.0, 200, 20), (0.3, 0.3, 1), (np.float32(2**-20), 2**-18, 4), (3 * 10**9, 10**10, 3), (0, 1, 25)],
)
def test_as_many_fit_as_the_budget_says_at_any_scale(form, length, most, fitting):
    batches = real(in_form(clips([length] * 60), form).batch_by_length(most, "duration", max_records=25))
    assert max(map(len, batches)) == fitting


@pytest.mark.parametrize("form", ["dataset", "stream"])
def test_a_resume_on_another_count_gives_the_same_steps(form):
    data = in_form(clips(SECONDS[:150]).shuffle(), form).batch_by_length(60, "duration", per_step=2, last="pad")
    with Job(data, shards=2, accumulate=None) as job:
        head = list(itertools.islice(job.steps(1), 5))
    with Job(data, accumulate=None) as job:
        steps = job.steps(1)
        assert list(itertools.islice(steps, 5)) == head
        state = job.loaders[0].state_dict()
        following = list(itertools.islice(steps, 5))
    with Job(data, shards=2, accumulate=None, state=state) as job:
        assert list(itertools.islice(job.steps(1), 5)) == following
    with pytest.raises(fl.StateError):
        Job(in_form(clips(SECONDS[:150]).shuffle(), form).batch_by_length(120, "duration"), state=state)


def test_the_plan_runs_no_decoder():
    data = clips(SECONDS[:50]).shuffle()
    options = {"key": "duration", "collate": fl.Pad(fields={"audio": 0.0})}
    batches = list(data.map(Sound()).batch_by_length(200, **options))
    assert len(data.map(Sound(frozenset(range(50)))).batch_by_length(200, **options)) == len(batches)
    for batch in batches:
        assert batch["audio"].sum(axis=1).tolist() == (batch["duration"] * 4).astype(int).tolist()


def test_a_bad_records_stand_in_keeps_the_budget():
    seconds = [0.0] * 5 + SECONDS[:200]
    bad = frozenset([*range(5), *range(5, 205, 4)])
    data = clips(seconds).shuffle().map(Sound(bad)).skip_errors().select("id", "duration")
    steps = run(data.batch_by_length(100, "duration"))
    assert {row["id"] for row in flat(steps)} == set(range(205)) - bad
    assert len(flat(steps)) == 205
    assert max(len(step) * max(row["duration"] for row in step) for step in steps) <= 100


@pytest.mark.parametrize("form", ["dataset", "stream"])
def test_bad_lengths_name_their_record(form):
    def batches(length, **options):
        return real(in_form(clips([length, 1, 2.5]), form).batch_by_length(20, "duration", **options))

    with pytest.raises(fl.DataError, match=r"0.*'duration' is 20.5, which does not fit in a micro-batch of 20\."):
        batches(20.5)
    assert sorted(flat(batches(float("inf"), too_long="drop"))) == [1, 2]
    for length in (-1, float("nan"), None, "long", [1, 2]):
        with pytest.raises(fl.DataError, match=r"'duration' is "):
            batches(length)
    with pytest.raises(fl.DataError, match="'seconds'"):
        list(in_form(clips([1]), form).batch_by_length(20, "seconds"))


def test_bad_arguments_are_refused():
    for most in (0, -1, float("nan"), float("inf")):
        with pytest.raises(ValueError, match="most must be finite and above 0"):
            clips([1]).batch_by_length(most, "duration")
    with pytest.raises(TypeError, match="most must be a number"):
        clips([1]).batch_by_length("1", "duration")
    with pytest.raises(ValueError, match='too_long must be "raise" or "drop"'):
        clips([1]).batch_by_length(1, "duration", too_long="truncate")


@pytest.mark.slow
def test_a_mix_goes_on_as_a_stream():
    data = fl.mix({"a": clips(SECONDS[:40]), "b": clips([0.5] * 40)}).batch_by_length(50, "duration")
    assert isinstance(data, fl.Stream)
    assert all(len(batch["id"]) * batch["duration"].max() <= 50 for batch in itertools.islice(data, 20))


def test_the_order_never_changes():
    assert real(clips([n % 17 / 3 for n in range(40)]).shuffle(1).batch_by_length(15, "duration"))[:3] == [
        [32, 15, 14],
        [11, 27, 10, 26],
        [16, 33],
    ]


@pytest.mark.slow
def test_the_public_check_passes():
    data = clips(SECONDS[:60]).shuffle().map(Sound(frozenset([3, 4]))).skip_errors()
    check(data.batch_by_length(90, "duration", collate=fl.Pad(fields={"audio": 0.0})), steps=20, shards=(2,), workers=1)


def test_the_plan_lies_beside_the_cache(tmp_path):
    clips = fl.sequence([{"seconds": 1.0 + n % 7} for n in range(50)]).cache(tmp_path / "all", version="1")
    assert len(clips.batch_by_length(20, "seconds")) > 10
    assert list((tmp_path / "all" / "plans").iterdir())
