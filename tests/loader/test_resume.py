import itertools
import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl
from tests.contract.pipelines import Squares, photos
from tests.jobs import Job, flat, run
from tests.loader.test_epochs import DATA, epoch, take


def stopped(data, after, **options):
    """The first steps of a job, and the state after them."""
    with Job(data, **options) as job:
        return list(itertools.islice(job.steps(99), after)), job.loaders[0].state_dict()


def resumed(data, after):
    loader = fl.Loader(data)
    loader.load_state_dict(stopped(data, after)[1])
    return loader


def test_stopped_at_step_200_of_125_an_epoch():
    data = fl.sequence(range(1000)).shuffle().batch(8)
    assert take(resumed(data, 200)) == epoch(1, data)[75:]


@pytest.mark.parametrize("stop", range(13))
def test_deep_prefetch_is_not_counted(stop):
    data = fl.sequence(range(12)).shuffle().batch(2)
    head, state = stopped(data, stop, workers=2, prefetch=50)
    assert head + run(data, epochs=2, state=state) == run(data, epochs=2)


def test_a_resume_at_step_100_000_reads_no_more_than_the_prefetch():
    class Counting(Squares):
        def read(self, ids):
            reads.append(ids.tolist())
            return ids.tolist()

    reads = []
    data = fl.Dataset(Counting(10**7)).shuffle().batch(8)
    with fl.Loader(data, workers=2, prefetch=4) as loader:
        loader.load_state_dict({**loader.state_dict(), "step": 100_000, "offset": 800_000})
        first = next(iter(loader)).tolist()
    early = reads.copy()
    upcoming = [data[100_000 + ahead].tolist() for ahead in range(5)]
    assert first == upcoming[0]
    assert all(read in upcoming and early.count(read) == 1 for read in early)


@pytest.mark.parametrize("options", [{}, {"steps": 3}])
def test_per_shard_batches_resume_on_other_ranks_with_no_repeat_or_gap(options):
    data = fl.sequence(range(103)).shuffle().batch(per_shard=3)
    head, state = stopped(data, 4, shards=4, **options)
    order = flat(head + run(data, epochs=9, state=state, shards=3, **options))
    assert len(order) > 2 * 103
    assert order == flat(run(data, epochs=9))[: len(order)]


@pytest.mark.parametrize("stop", range(15))
def test_epochs_of_steps_resume(stop):
    head, state = stopped(DATA, stop, steps=7)
    assert head + run(DATA, epochs=3, state=state, steps=7, shards=2) == run(DATA, epochs=3, steps=7)


def test_set_epoch_keeps_a_position_in_that_epoch_and_discards_any_other():
    for number, expected in ((1, epoch(1)[2:]), (2, epoch(2)), (0, epoch(0))):
        loader = resumed(DATA, 7)
        iter(loader)
        loader.set_epoch(number)
        assert take(loader) == expected


def test_a_loaded_position_is_used_once():
    loader = resumed(DATA, 7)
    assert take(loader, 2) == epoch(1)[2:4]
    assert take(loader) == epoch(1)


def test_a_state_from_an_epochs_end_goes_on_with_the_next():
    assert take(resumed(DATA, 5)) == epoch(1)
    loader = resumed(DATA, 5)
    loader.set_epoch(0)
    assert (take(loader), take(loader)) == ([], epoch(1))


@pytest.mark.parametrize("stop", [0, 3, 5])
def test_a_loaded_state_is_saved_again_unchanged(stop):
    assert resumed(DATA, stop).state_dict() == stopped(DATA, stop)[1]


def test_a_state_saved_after_set_epoch_starts_that_epoch():
    loader = fl.Loader(DATA)
    loader.set_epoch(2)
    assert run(DATA, epochs=3, state=loader.state_dict()) == epoch(2)


def test_loading_inside_a_loop_rolls_it_back():
    loader = fl.Loader(DATA)
    batches = iter(loader)
    take(batches, 1)
    state = loader.state_dict()
    take(batches, 2)
    loader.load_state_dict(state)
    assert take(batches) == epoch(0)[1:]


def test_a_state_from_inside_a_step_needs_the_same_split():
    loader = fl.Loader(DATA, accumulate=2)
    take(loader, 3)
    with pytest.raises(fl.StateError, match="inside a step, on 1 shards with accumulate=2"):
        Job(DATA, shards=2, state=loader.state_dict())


def test_a_remainder_too_short_for_the_new_ranks_names_the_way_out():
    records = fl.sequence(range(9))
    _, state = stopped(records.batch(8), 1)
    with pytest.raises(fl.StateError, match='last="pad"'):
        Job(records.batch(8), shards=2, state=state)
    (step,) = run(records.batch(8, last="pad"), shards=2, state=state)
    assert [row["data"] for row in step if row["valid"]] == [8]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (fl.sequence(range(20)).shuffle(1).batch(4), {}, "saved with seed 0, and the dataset is shuffled with seed 1"),
        (fl.sequence(range(20)).batch(4), {}, "not shuffled"),
        (fl.sequence(range(21)).shuffle().batch(4), {}, "20 records, and the data has 21"),
        (fl.sequence(range(20)).shuffle()[:8].batch(4), {}, r"\[0:8:1\]"),
        (fl.sequence(range(20)).shuffle().batch(5), {}, r"batch\(4\), and this loader has batch\(5\)"),
        (DATA.repeat(2), {}, "repeated 2 times"),
        (DATA, {"steps": 3}, "steps=3"),
    ],
)
def test_a_state_that_does_not_fit_names_the_difference(data, options, message):
    with pytest.raises(fl.StateError, match=message):
        fl.Loader(data, **options).load_state_dict(stopped(DATA, 2)[1])


DOCUMENTS = fl.sequence([{"input_ids": [1] * 5}] * 20)
MIX = fl.mix({"a": DOCUMENTS})


def cached(data):
    return data.cache(version="documents", workers=0)


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        (DOCUMENTS.pack(10), DOCUMENTS.pack(20), r"10 records.* has 5 .*length \(now 20.*max_length"),
        (DOCUMENTS.pack(50), DOCUMENTS.pack(51), r"other records.*length \(now 51"),
        (DOCUMENTS.pack(10), DOCUMENTS.pack(10, "whole"), "its mode"),
        (DOCUMENTS.pack(10), DOCUMENTS, r"pack\(\) or cache\(\) that is now left out"),
        (DOCUMENTS, cached(DOCUMENTS), r"where cache\(\) is called"),
        (cached(DOCUMENTS), cached(DOCUMENTS.filter(lambda _: True)), r"filter\(\).* before it"),
        (MIX, fl.mix({"a": DOCUMENTS}, size=8), r"endless records.*size= in mix\(\)"),
        (fl.mix({"a": DOCUMENTS.pack(10)}), fl.mix({"a": DOCUMENTS.pack(20)}), "packing.* of 'a'"),
        (MIX, DOCUMENTS.shuffle().stream(), "over a mix of datasets, and this loader has a stream"),
        (MIX, MIX.pack(10), "has a mix of streams. Packing"),
        (DOCUMENTS.stream(), DOCUMENTS, "over a stream, and this loader has a dataset"),
    ],
)
def test_a_state_over_the_same_source_names_what_was_derived_otherwise(before, after, message):
    with pytest.raises(fl.StateError, match=message):
        fl.Loader(after.batch(2)).load_state_dict(fl.Loader(before.batch(2)).state_dict())


def test_a_state_follows_its_files_to_another_folder_and_notices_changes(tmp_path):
    def dataset(root):
        return fl.image_folder(root).shuffle().batch(2)

    root = photos(tmp_path, 8)
    head, state = stopped(dataset(root), 2)
    moved = shutil.copytree(root, tmp_path / "elsewhere")
    assert head + run(dataset(moved), state=state) == run(dataset(root))
    (moved / "000/a.jpg").rename(moved / "000/b.jpg")
    with pytest.raises(fl.StateError, match="names, sizes or labels"):
        Job(dataset(moved), state=state)
    shutil.copy(root / "000/a.jpg", moved / "000")
    with pytest.raises(fl.StateError, match="8 records, and the data has 9"):
        Job(dataset(moved), state=state)


@given(
    st.sampled_from(sorted(set(stopped(DATA, 2)[1]) - {"split", "lanes"})),
    st.sampled_from([None, -1, 1.5, "3", [], {}, 10**30]),
)
def test_a_damaged_state_is_refused(key, value):
    with pytest.raises(fl.StateError):
        fl.Loader(DATA).load_state_dict({**stopped(DATA, 2)[1], key: value})


@pytest.mark.parametrize("state", [None, {}, json.dumps({"version": 1})])
def test_what_is_no_state_is_refused(state):
    with pytest.raises(fl.StateError, match="not a feedline state"):
        fl.Loader(DATA).load_state_dict(state)


def test_a_peek_leaves_a_loaded_position():
    loader = resumed(DATA, 7)
    next(iter(loader))
    assert take(loader) == epoch(1)[2:]


def test_set_epoch_takes_a_peek_out_of_the_state():
    loader = fl.Loader(DATA)
    next(iter(loader))
    loader.set_epoch(0)
    assert run(DATA, state=loader.state_dict()) == epoch(0)


def test_explain_follows_a_change_of_split():
    data = fl.sequence(range(50)).shuffle().batch(per_shard=3)
    with Job(data, shards=3, state=stopped(data, 2, shards=2)[1]) as job:
        explained = [[record.id for record in job.loaders[0].explain(step).records] for step in range(2, 7)]
        assert explained == list(job.steps(1))
