import gc
import itertools
import pickle
import subprocess
import sys
import threading

import numpy as np
import pytest

import feedline as fl
from tests.contract.pipelines import Squares
from tests.jobs import Job, flat, run

DATA = fl.sequence(range(20)).shuffle().batch(4)


def take(batches, count=None):
    return [batch.tolist() for batch in itertools.islice(batches, count)]


def epoch(number, data=DATA):
    return run(data, epochs=number + 1)[number * len(data) :]


def test_103_ids_on_3_ranks_with_2_workers_come_once():
    assert sorted(flat(run(fl.sequence(range(103)).shuffle().batch(12), shards=3, workers=2))) == list(range(103))


def test_3_records_on_4_ranks_are_padded():
    (step,) = run(fl.sequence([{"id": n} for n in range(3)]).batch(3, last="pad"), shards=4)
    assert [(row["id"], row["valid"]) for row in step] == [(0, True), (1, True), (2, True), (0, False)]


@pytest.mark.parametrize(("records", "size"), [(3, 8), (9, 4)])
def test_a_remainder_that_cannot_be_kept_is_refused_before_the_first_batch(records, size):
    with pytest.raises(fl.DataError, match=r'last="pad".*last="drop"'):
        next(iter(fl.Loader(fl.sequence(range(records)).batch(size), shard=fl.Shard(0, 4))))


def test_a_step_smaller_than_the_shards_is_refused():
    with pytest.raises(fl.DataError, match="per_shard"):
        next(iter(fl.Loader(DATA, shard=fl.Shard(0, 5))))


def test_per_shard_steps_grow_with_the_split():
    steps = run(fl.sequence(range(30)).batch(per_shard=2), shards=3, accumulate=2)
    assert [len(step) for step in steps] == [12, 12, 6]


def test_an_empty_dataset_has_empty_epochs():
    loader = fl.Loader(fl.sequence([]).shuffle().batch(4))
    assert (len(loader), list(loader), list(loader)) == (0, [], [])


def test_the_epoch_advances_after_len_batches_without_stop_iteration():
    loader = fl.Loader(DATA)
    assert [take(loader, len(loader)) for _ in range(3)] == [epoch(0), epoch(1), epoch(2)]


def test_a_peek_changes_nothing():
    loader = fl.Loader(DATA)
    next(iter(loader))
    assert take(loader) == epoch(0)


def test_an_iterator_binds_at_its_first_next():
    loader = fl.Loader(DATA)
    batches = iter(loader)
    loader.set_epoch(2)
    assert take(batches) == epoch(2)


def test_a_loop_that_keeps_breaking_is_warned_once():
    loader = fl.Loader(DATA)
    with pytest.warns(UserWarning, match="set_epoch") as caught:
        heads = [take(loader, 2) for _ in range(6)]
    assert len(caught) == 1
    assert heads == [epoch(0)[:2]] * 6


@pytest.mark.parametrize("shards", [1, 2])
def test_steps_cuts_epochs_out_of_the_repeated_data(shards):
    data = fl.sequence(range(18)).shuffle().batch(4)
    unbroken = run(data, epochs=5)
    assert run(data, epochs=3, steps=7, shards=shards) == unbroken[:21]
    loader = fl.Loader(data, steps=7)
    loader.set_epoch(2)
    assert (len(loader), take(loader)) == (7, unbroken[14:21])


def test_endless_data_has_a_length_only_with_steps():
    data = fl.sequence(range(6)).shuffle().repeat().batch(4)
    with pytest.raises(TypeError, match="steps="):
        len(fl.Loader(data))
    assert take(fl.Loader(data), 6) == run(data, epochs=2, steps=3)


def test_steps_over_data_with_no_step_is_refused():
    with pytest.raises(fl.DataError, match="make no step"):
        next(iter(fl.Loader(fl.sequence(range(3)).batch(4, last="drop"), steps=2)))


def test_explain_names_what_each_shard_gets_without_reading():
    class Unreadable(Squares):
        def read(self, ids):
            raise AssertionError

    loader = fl.Loader(fl.Dataset(Unreadable(20)).shuffle().batch(4), shard=fl.Shard(0, 2))
    explanation = loader.explain(3, epoch=1)
    assert [record.id for record in explanation.records] == epoch(1)[3]
    assert [record.shard for record in explanation.records] == [0, 0, 1, 1]
    assert f"record {epoch(1)[3][0]}" in str(explanation)
    with pytest.raises(IndexError, match="5 steps"):
        loader.explain(5)


def test_a_running_loader_pickles_with_its_epoch():
    loader = fl.Loader(DATA, workers=2)
    take(loader)
    assert take(pickle.loads(pickle.dumps(loader))) == epoch(1)


def test_a_batch_that_is_held_is_never_overwritten():
    data = fl.sequence(np.arange(60, dtype=np.float32)[:, None].repeat(20_000, axis=1)).batch(2)
    views = [batch[1, :5] for batch in fl.Loader(data, workers=2)]
    assert [view[0] for view in views] == list(range(1, 60, 2))


@pytest.mark.parametrize("ending", ["close", "collect"])
def test_no_thread_outlives_its_loader(ending):
    before = set(threading.enumerate())
    loader = fl.Loader(DATA, workers=2)
    take(loader)
    assert set(threading.enumerate()) - before
    if ending == "close":
        loader.close()
    else:
        del loader
        gc.collect()
    assert not set(threading.enumerate()) - before


def test_a_failed_batch_is_tried_again_and_not_taken_for_the_end():
    class Flaky(Squares):
        failures = 1

        def read(self, ids):
            if 5 in ids and self.failures:
                self.failures -= 1
                raise fl.DataError("not now")
            return ids.tolist()

    with Job(fl.Dataset(Flaky(8)).batch(4)) as job:
        batches = iter(job.loaders[0])
        next(batches)
        with pytest.raises(fl.DataError):
            next(batches)
        assert take(batches) == [[4, 5, 6, 7]]


def test_stop_iteration_in_a_function_does_not_end_the_epoch():
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(fl.Loader(fl.sequence(range(4)).map(lambda _: next(iter(()))).batch(2), workers=0))


def test_dropping_every_record_is_warned_of():
    with pytest.warns(UserWarning, match="3 records make no step"):
        assert list(fl.Loader(fl.sequence(range(3)).batch(4, last="drop"))) == []


def test_an_iterator_that_outlives_the_modules_goes_quietly():
    program = """if True:
        import os, sys, feedline as fl
        os.batches = iter(fl.Loader(fl.sequence(range(9)).batch(2), workers=0))
        sys.held = list(sys.modules.values())  # As frameworks do. Python then empties them one by one.
    """
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60).stderr == b""
