"""A user's code runs in supervised workers, for streams and for stored passes as for datasets."""

import os
import signal
import sqlite3
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from multiprocessing import get_context

import psutil
import pytest

import feedline as fl
from feedline.torch import Loader
from tests.workers.processes import descendants, eventually, output_of, script

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:A worker")]

KINDS = {"dataset": lambda data: data, "stream": lambda data: data.stream(4)}


def numbers(kind):
    return KINDS[kind](fl.sequence(range(16)))


def on_step_two(action):
    return lambda records: action() if 8 in records else records


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("action", "error", "words"),
    [(lambda: time.sleep(600), TimeoutError, "keep stalling"), (os.abort, RuntimeError, "keep dying.*SIGABRT")],
    ids=["sleeps", "aborts"],
)
def test_a_collator_that_hangs_or_aborts_is_an_error_that_names_the_batch(kind, action, error, words):
    with fl.Loader(numbers(kind).batch(4, collate=on_step_two(action)), workers=1, timeout=1, steps=4) as loader:
        batches = iter(loader)
        assert [next(batches), next(batches)] == [[0, 1, 2, 3], [4, 5, 6, 7]]
        with pytest.raises(error, match=f"the batch that starts with record 8: workers {words}"):
            next(batches)


def test_a_streams_collator_that_hangs_on_threads_times_out():
    released = threading.Event()
    data = numbers("stream").batch(4, collate=lambda records: released.wait(60))
    with fl.Loader(data, workers=1, executor="thread", timeout=0.5) as loader:
        with pytest.raises(TimeoutError, match="the batch that starts with record 0"):
            next(iter(loader))
        released.set()


def test_a_streams_collator_that_does_not_pickle_runs_in_the_caller_and_leaves_the_reading_to_processes():
    with closing(sqlite3.connect(":memory:")) as database:  # It may be used on this thread alone.

        def collate(readers):
            return os.getpid() in readers, database.execute("select 1").fetchone()

        data = numbers("stream").map(lambda _: os.getpid()).batch(4, collate=collate)
        with pytest.warns(RuntimeWarning, match="collator does not pickle"):
            assert list(fl.Loader(data, workers=1, executor="process", steps=4)) == [(False, (1,))] * 4


LIMIT = 0


def is_over_the_limit(number):
    return number >= LIMIT


def test_a_setting_that_the_script_makes_in_a_module_reaches_small_passes_and_a_streams_collator(monkeypatch):
    monkeypatch.setitem(globals(), "LIMIT", 14)
    assert list(numbers("dataset").filter(is_over_the_limit)) == [14, 15]
    assert sum(numbers("dataset").map(is_over_the_limit).cache(version="limit")) == 2
    data = numbers("stream").batch(8, collate=lambda records: sum(map(is_over_the_limit, records)))
    assert list(fl.Loader(data, workers=1, steps=2)) == [0, 2]


def test_a_streams_collator_that_is_changed_between_epochs_takes_effect():
    settings = {"epoch": 0}
    with fl.Loader(numbers("stream").batch(4, collate=lambda _: settings["epoch"]), workers=1, steps=2) as loader:
        assert [list(loader) for settings["epoch"] in range(3)] == [[0, 0], [1, 1], [2, 2]]


def test_a_streams_filter_may_change_its_record():
    data = fl.sequence([{"n": 1}]).stream(1).shuffle().filter(lambda record: record.setdefault("seen", True))
    assert list(data) == [{"n": 1, "seen": True}]


@pytest.mark.parametrize(("kind", "options"), [("stream", {"steps": 9}), ("dataset", {"device": "meta"})])
def test_a_loop_that_is_left_before_a_bad_record_stops_its_workers(kind, options):
    before = set(descendants())
    data = numbers(kind).map(lambda n: 1 // (n - 9)).batch(4, collate=list)
    for _ in Loader(data, workers=2, **options):
        time.sleep(0.2)
        break
    assert eventually(lambda: set(descendants()) <= before)


def test_records_of_a_scripts_own_class_reach_a_streams_collator(tmp_path):
    code = """
        import dataclasses, feedline as fl
        @dataclasses.dataclass
        class Point:
            x: int
        data = fl.sequence(range(8)).stream(2).map(Point).shuffle().map(lambda point: Point(point.x + 1))
        batches = fl.Loader(data.batch(4, collate=lambda points: [isinstance(p, Point) and p for p in points]), steps=2)
        print(sorted(point.x for batch in batches for point in batch if type(point) is Point))
    """
    assert output_of(tmp_path, code) == f"{list(range(1, 9))}\n"


@pytest.mark.parametrize("fatal", [10, 11], ids=["a probe", "another"])
@pytest.mark.parametrize("options", [{}, {"workers": 2}], ids=str)
def test_a_record_that_aborts_is_skipped_by_a_cache_even_if_the_key_probes_it(fatal, options):
    data = fl.sequence(range(240)).map(lambda n: os.abort() if n == fatal else n)
    expected = [n for n in range(240) if n != fatal]
    assert list(data.skip_errors().cache(version=str(options), **options)) == expected
    with pytest.raises(fl.DataError, match=f"record {fatal}: each worker that takes this record dies"):
        len(data.cache(version="unguarded", **options))


@pytest.mark.parametrize(
    "make",
    [
        lambda data, fn: data.map(fn).cache(version="1").batch(4),
        lambda data, fn: data.filter(fn).batch(4),
        lambda data, fn: data.map(fn).pack(3).batch(4),
        lambda data, fn: data.map(fn).batch(4).map(fn),
        lambda data, fn: data.stream(2).shuffle().map(fn).batch(4).map(fn),
        lambda data, fn: fl.stream(lambda: map(fn, data), 2).batch(4),
    ],
    ids=["cache", "filter", "lengths", "dataset", "stream", "generator"],
)
@pytest.mark.parametrize("is_borrowed", [False, True], ids=["own workers", "an executor"])
def test_no_function_runs_on_the_training_thread_even_to_count_another_shards_labels(tmp_path, make, is_borrowed):
    trainer, log = os.getpid(), str(tmp_path / "log")

    def note(value):
        with open(log, "a") as file:
            print(os.getpid() == trainer and threading.current_thread() is threading.main_thread(), file=file)
        return value

    data = make(fl.sequence([{"input_ids": [n] * 3, "labels": [n] * 3} for n in range(16)]), note)
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        options = {"executor": executor} if is_borrowed else {"workers": 1}
        assert len(list(Loader(data, shard=(0, 2), loss_weight="labels", **options))) == 4
    assert set((tmp_path / "log").read_text().split()) == {"False"}


def test_a_job_that_is_suspended_for_longer_than_the_timeout_goes_on(tmp_path):
    code = f"""
        import os, time, feedline as fl
        from concurrent.futures import ThreadPoolExecutor
        def slow(n):
            open({str(tmp_path / "started")!r}, "w").close()
            while not os.path.exists({str(tmp_path / "resumed")!r}):
                time.sleep(0.01)
            return n
        loader = fl.Loader(fl.sequence(range(4)).map(slow).batch(2), executor=ThreadPoolExecutor(1), timeout=3)
        print([batch.tolist() for batch in loader], loader.stats().restarts)
    """
    with script(tmp_path, code) as job:
        eventually((tmp_path / "started").exists)
        time.sleep(0.3)
        job.send_signal(signal.SIGSTOP)
        eventually(lambda: psutil.Process(job.pid).status() == psutil.STATUS_STOPPED)
        time.sleep(4)
        job.send_signal(signal.SIGCONT)
        time.sleep(0.5)
        (tmp_path / "resumed").touch()
        assert job.communicate(timeout=60)[0] == "[[0, 1], [2, 3]] 0\n"


def test_a_stored_cache_opens_though_its_function_could_not_be_sent_to_the_processes_asked_for(tmp_path):
    lock = threading.Lock()

    def double(n):
        with lock:
            return 2 * n

    doubled = fl.sequence(range(16)).map(double)
    assert len(doubled.cache(tmp_path, version="1", workers=0)) == 16
    [batch] = fl.Loader(doubled.cache(tmp_path, version="1", executor="process").batch(16), workers=0)
    assert batch.tolist() == list(range(0, 32, 2))
