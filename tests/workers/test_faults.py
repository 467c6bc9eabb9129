"""Workers that raise, die or stall, with real signals."""

import contextlib
import ctypes
import os
import signal
import threading
import time
import traceback
import warnings

import numpy as np
import psutil
import pytest

import feedline as fl
from feedline._workers.processes.batches import Loans
from tests.jobs import flat, run
from tests.workers.processes import descendants, eventually, first_time, workers

pytestmark = pytest.mark.filterwarnings("ignore:A worker")

NUMBERS = fl.sequence(range(24))
UNBROKEN = run(NUMBERS.batch(4))


def at_seven(action):
    def function(number):
        if number == 7:
            action()
        return number

    return NUMBERS.map(function)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def lists(loader):
    return [batch.tolist() for batch in loader]


@pytest.mark.parametrize("options", [{"workers": 0}, {"executor": "thread"}, {"executor": "process"}])
def test_an_exception_keeps_its_type_traceback_and_record_and_the_state_stays_good(options):
    def look_up():
        return {}["missing"]

    with fl.Loader(at_seven(look_up).batch(4), **options) as loader:
        with pytest.raises(KeyError) as caught:
            list(loader)
        state = loader.state_dict()
    shown = "".join(traceback.format_exception(caught.value))
    assert "record 7" in shown
    assert "in look_up" in shown
    assert run(NUMBERS.batch(4), state=state) == UNBROKEN[1:]


def test_killed_workers_are_replaced_with_one_warning(tmp_path):
    data = at_seven(lambda: (first_time(tmp_path / "a") or first_time(tmp_path / "b")) and die()).batch(4)
    with warnings.catch_warnings(record=True) as caught, fl.Loader(data, workers=2) as loader:
        warnings.simplefilter("always")
        assert lists(loader) == UNBROKEN
    assert ["killed by SIGKILL" in str(warning.message) for warning in caught] == [True]
    assert loader.stats().restarts == 2


@pytest.mark.slow
def test_a_worker_killed_halfway_through_writing_a_batch_leaves_it_whole(tmp_path):
    def half_written(self):
        if self == 5 and first_time(tmp_path / "flag"):
            die()
        return int, (self.real,)

    fatal = type("Fatal", (int,), {"__reduce_ex__": lambda self, _: half_written(self)})
    data = NUMBERS.map(lambda n: (np.full(50_000, n), {fatal(n)})).batch(4)
    with fl.Loader(data, workers=2) as loader:
        found = [(np.unique(arrays).tolist(), sets) for arrays, sets in loader]
    assert found == [(step, [{n} for n in step]) for step in UNBROKEN]
    assert loader.stats().restarts == 1


@pytest.mark.slow
def test_killing_every_helper_process_at_once_changes_nothing():
    before = set(descendants())
    with fl.Loader(NUMBERS.map(lambda n: n).batch(4), workers=2, prefetch=1) as loader:
        found = []
        for batch in loader:
            found.append(batch.tolist())
            if len(found) == 2:
                for process in set(descendants()) - before:
                    process.kill()
    assert found == UNBROKEN


@pytest.mark.slow
def test_a_stopped_worker_is_replaced():
    with fl.Loader(NUMBERS.map(lambda n: n).batch(4), workers=1, prefetch=1, timeout=1) as loader:
        assert lists(loader) == UNBROKEN
        (worker,) = eventually(workers)
        worker.suspend()
        assert lists(loader) == UNBROKEN
        assert loader.stats().restarts == 1
        assert eventually(lambda: not psutil.pid_exists(worker.pid))


@pytest.mark.slow
@pytest.mark.parametrize("executor", ["process", "thread"])
def test_a_stuck_worker_is_reported_then_replaced_then_its_record_named(executor, caplog):
    released = threading.Event()

    def sleep_for_ever():
        time.sleep(1e6)

    def wait_for_ever():
        released.wait(60)

    data = at_seven(sleep_for_ever if executor == "process" else wait_for_ever).batch(4)
    with fl.Loader(data, workers=2, executor=executor, timeout=1) as loader:
        with pytest.raises(TimeoutError, match=r"(?s)record 7: workers keep stalling.*_for_ever"):
            list(loader)
        released.set()
    assert "on record 7" in caplog.text
    assert "_for_ever" in caplog.text
    assert loader.stats().restarts == 2


@pytest.mark.slow
def test_a_worker_that_stalls_once_costs_nothing(tmp_path):
    data = at_seven(lambda: first_time(tmp_path / "flag") and time.sleep(1e6)).batch(4)
    assert run(data, workers=2, executor="process", timeout=1) == UNBROKEN


@pytest.mark.slow
def test_a_slow_batch_that_keeps_moving_is_no_stall():
    with fl.Loader(fl.sequence(range(12)).map(lambda n: time.sleep(0.2) or n).batch(12), timeout=2) as loader:
        assert lists(loader) == [list(range(12))]
        assert loader.stats().restarts == 0


@pytest.mark.slow
@pytest.mark.parametrize("executor", ["process", "thread"])
def test_when_every_record_stalls_the_error_does_not_wait_for_each_prefetched_one(executor, tmp_path):
    def stall(number):
        (tmp_path / str(number)).touch()
        return number and eventually(lambda: not tmp_path.joinpath("stalling").exists(), 60)

    (tmp_path / "stalling").touch()
    with fl.Loader(NUMBERS.map(stall).batch(1), workers=1, executor=executor, prefetch=9, timeout=0.5) as loader:
        with pytest.raises(TimeoutError, match="record 1:"):
            list(loader)
        tried = set(os.listdir(tmp_path))
        (tmp_path / "stalling").unlink()
    assert tried <= {"stalling", "0", "1", "2", "3"}


@pytest.mark.slow
def test_two_threads_that_stall_in_a_row_are_both_given_up_on(tmp_path):
    released = threading.Event()
    data = NUMBERS.map(lambda n: (n in (3, 7) and first_time(tmp_path / str(n)) and released.wait(60), n)[1])
    with fl.Loader(data.batch(4), workers=1, executor="thread", timeout=0.5) as loader:
        assert lists(loader) == UNBROKEN
        released.set()
    assert loader.stats().restarts == 2


@pytest.mark.slow
def test_an_exception_while_replies_are_read_leaves_the_batches_right(monkeypatch):
    def fail_once(*_):
        monkeypatch.undo()
        raise MemoryError

    with fl.Loader(NUMBERS.map(lambda n: time.sleep(0.005) or n).batch(4), workers=1, timeout=5) as loader:
        batches = iter(loader)
        found = [next(batches).tolist()]
        time.sleep(0.3)  # So that one read brings several replies.
        monkeypatch.setattr(Loans, "open", fail_once)
        while len(found) < len(UNBROKEN):
            with contextlib.suppress(MemoryError):
                found.append(next(batches).tolist())
    assert found == UNBROKEN
    assert loader.stats().restarts == 0


@pytest.mark.slow
def test_a_burst_of_kills_gets_no_sound_record_skipped(tmp_path):
    data = at_seven(lambda: any(first_time(tmp_path / str(kill)) for kill in range(5)) and die())
    assert run(data.skip_errors().batch(4), workers=1, executor="process") == UNBROKEN


def test_a_record_that_always_crashes_is_named_with_the_stack():
    def dereference_null():
        ctypes.string_at(0)

    with fl.Loader(at_seven(dereference_null).batch(4), workers=2) as loader:
        with pytest.raises(fl.DataError, match=r"(?s)^record 7: .*SIGSEGV.*dereference_null"):
            list(loader)
        assert loader.stats().restarts <= 6
        assert run(NUMBERS.batch(4), state=loader.state_dict()) == UNBROKEN[1:]


def test_a_record_that_crashes_a_sources_read_is_singled_out():
    class Fatal(fl.Source):
        def __len__(self):
            return 24

        def read(self, ids):
            return os._exit(3) if 6 in ids else ids.tolist()

    with pytest.raises(fl.DataError, match=r"^record 6: .*status 3"):
        run(fl.Dataset(Fatal()).batch(4), workers=1, executor=None)


@pytest.mark.slow
def test_a_crash_that_no_record_explains_ends_after_bounded_retries():
    with fl.Loader(NUMBERS.skip_errors().batch(4, collate=lambda _: die()), workers=1, prefetch=1) as loader:
        with pytest.raises(RuntimeError, match="the batch that starts with record 0: workers keep dying"):
            list(loader)
        assert loader.stats().restarts == 12


@pytest.mark.slow
def test_skip_errors_passes_a_crash_as_it_does_an_exception():
    crashing = run(at_seven(die).skip_errors().batch(4), workers=2, executor="process")
    assert crashing == run(at_seven(lambda: 1 / 0).skip_errors().batch(4))
    assert 7 not in flat(crashing)


def test_a_pipeline_that_cannot_load_in_a_worker_says_so():
    class Unloadable:
        def __call__(self, record):
            return record

        def __reduce__(self):
            return __import__, ("no_such_module",)

    with pytest.raises(RuntimeError, match=r"could not load the pipeline.*no_such_module"):
        run(NUMBERS.map(Unloadable()).batch(4), workers=1, executor=None)
