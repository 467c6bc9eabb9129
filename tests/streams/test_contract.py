"""Promises 1 and 2, over every kind of stream."""

import functools
import itertools
import warnings

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from feedline.testing import check
from tests.streams.pipelines import STREAMS, StreamJob, take

pytestmark = pytest.mark.filterwarnings("ignore:A step of")

MOST = 14


@pytest.fixture(
    scope="module", params=[n if n == "planned" else pytest.param(n, marks=pytest.mark.slow) for n in STREAMS]
)
def case(request, tmp_path_factory):
    data = STREAMS[request.param](tmp_path_factory.mktemp("streams"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("feedline._streams.generated._LARGEST_PULL", 5)  # So that states are taken on the way.
        yield data, functools.cache(lambda steps: take(data, MOST, steps=steps, accumulate=None))


splits = st.sampled_from([1, 2, 3, 8])
epochs_of = st.sampled_from([None, 7])


@settings(phases=[Phase.generate], max_examples=12)
@given(before=splits, after=splits, stop=st.integers(0, MOST), steps=epochs_of, gathers=st.booleans())
def test_stopped_anywhere_and_resumed_on_any_shards_it_gives_the_same_steps(case, before, after, stop, steps, gathers):
    data, unbroken = case
    with StreamJob(data, before, None, steps=steps) as job:
        head = list(itertools.islice(job.real_steps(2), stop))
        state = job.gathered_state() if gathers else job.loaders[-1].state_dict()
    with warnings.catch_warnings():
        warnings.filterwarnings("error" if gathers else "ignore", ".*no cursor")
        tail = take(data, MOST - len(head), shards=after, accumulate=None, steps=steps, state=state)
    assert head + tail == unbroken(steps)


@pytest.mark.parametrize("steps", [None, 7])
def test_a_state_saved_inside_a_step_resumes(case, steps):
    data, _ = case
    options = {"shards": 2, "accumulate": None if ".batch_by_" in repr(data) else 2, "steps": steps}
    with StreamJob(data, **options) as first, StreamJob(data, **options) as second:
        batches = iter(first.loaders[1])
        list(itertools.islice(batches, 3))
        second.loaders[1].load_state_dict(first.loaders[1].state_dict())
        assert str(list(itertools.islice(second.loaders[1], 5))) == str(list(itertools.islice(batches, 5)))


@pytest.mark.slow
def test_worker_processes_give_the_same_steps(case):
    data, unbroken = case
    assert take(data, MOST, steps=7, accumulate=None, workers=2, executor="process") == unbroken(7)


def test_the_public_check_passes(case):
    check(case[0], steps=3, workers=0)


@pytest.mark.parametrize("steps", [None, 7])
def test_a_skip_leaves_out_those_steps_alone(case, steps):
    data, unbroken = case
    with StreamJob(data, 2, None, steps=steps) as job:
        found = list(itertools.islice(rest := job.real_steps(2), 2))
        for loader in job.loaders:
            loader.skip(6)
        found += itertools.islice(rest, MOST - 8)
    assert found == unbroken(steps)[:2] + unbroken(steps)[8:]
