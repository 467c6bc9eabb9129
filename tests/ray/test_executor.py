"""A real local Ray, against the same pipelines run in the caller."""

import contextlib
import ctypes
import ipaddress
import json
import os
import pickle
import random
import signal
import sys
import time
import traceback
from concurrent import futures

import cloudpickle
import numpy as np
import psutil
import pytest

import feedline as fl
from feedline._workers.choice import worker_count
from feedline.vision import Decode
from tests.manual.files import DOCUMENTS, write_files
from tests.manual.running import run
from tests.ray.conftest import CPUS
from tests.workers.processes import alive, descendants, eventually, first_time

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:A worker .* It was replaced")]


def batches(data, **options):
    with fl.Loader(data, **options) as loader:
        return list(loader)


def assert_same(data, executor, expected=None, **options):
    with fl.Loader(data, executor=executor, **options) as loader:
        np.testing.assert_equal(list(loader), batches(data if expected is None else expected, workers=0))
        return loader.stats()


def numbers(fn=int, length=12):
    return fl.sequence(range(length)).map(fn).batch(4)


def test_a_datasets_batches_are_the_same_with_random_functions_and_after_a_resume(executor):
    data = fl.sequence(range(50)).shuffle(3, window=2, lanes=4).map(lambda n: {"n": n, "x": random.random()}).batch(8)
    assert_same(data, executor)
    with fl.Loader(data, executor=executor) as first, fl.Loader(data, executor=executor) as second:
        next(epoch := iter(first))
        second.load_state_dict(first.state_dict())
        np.testing.assert_equal([list(second), list(epoch)], [batches(data, workers=0)[1:]] * 2)


def test_a_streams_batches_are_the_same(executor, tmp_path):
    for file in range(4):
        rows = (json.dumps({"input_ids": [file, row] * (row % 5)}) for row in range(20))
        (tmp_path / f"{file}.jsonl").write_text("\n".join(rows))
    files = fl.jsonl(tmp_path).shuffle(0, window=1, lanes=2).stream()
    assert_same(files.filter(lambda row: row["input_ids"]).pack(8).batch(4), executor)
    assert_same(fl.stream(lambda: iter(range(30)), lanes=2).map(lambda n: n * n).batch(4), executor)


def test_a_cache_is_built_on_the_cluster_and_still_pickles(executor, tmp_path):
    here = os.getpid()

    def square(n):
        if os.getpid() != here:
            (tmp_path / f"seen-{n}").touch()
        return {"square": n * n}

    data = fl.sequence(range(100)).map(square).cache(tmp_path / "cache", version="1", executor=executor)
    assert list(data) == list(pickle.loads(cloudpickle.dumps(data))) == [{"square": n * n} for n in range(100)]
    assert len(list(tmp_path.glob("seen-*"))) == 100


def test_an_index_is_built_on_the_cluster(executor, tmp_path):
    (folder := tmp_path / "data").mkdir()
    for file in range(3):
        (folder / f"{file}.txt").write_text("line\n" * (file + 1))
    fl.write_index(fl.lines(folder), tmp_path / "index", executor=executor)
    assert list(fl.lines(folder, index=tmp_path / "index")) == [{"text": "line"}] * 6


def test_a_running_loader_pickles_with_its_executor(executor):
    with fl.Loader(numbers(), executor=executor) as loader:
        next(epoch := iter(loader))
        with pickle.loads(pickle.dumps(loader)) as copy:
            np.testing.assert_equal(list(copy)[-2:], list(epoch))


def test_the_function_is_pickled_once_and_unpickled_once_a_worker(executor, tmp_path):
    def arrive():
        assert first_time(tmp_path / str(os.getpid()))
        return int

    class Counted:
        departures = 0

        def __call__(self, n):
            return n

        def __reduce__(self):
            Counted.departures += 1
            return arrive, ()

    assert_same(numbers(Counted(), 200), executor)
    assert Counted.departures == 1


def test_large_arrays_stay_out_of_the_pickle_and_arrive_writable(executor, monkeypatch):
    table = np.arange(3 << 20).reshape(12, -1)
    data, sizes, loads = fl.sequence(range(12)).map(lambda n: table[n]).batch(4), [], pickle.loads
    monkeypatch.setattr(pickle, "loads", lambda data, **options: sizes.append(len(data)) or loads(data, **options))
    kept = batches(data, executor=executor)
    assert 0 < max(sizes) < 10_000
    for batch in kept:
        batch += 1
    np.testing.assert_equal(np.concatenate(kept), table + 1)


def test_the_default_workers_are_this_ranks_share_of_the_cluster(executor, monkeypatch):
    def workers(**options):
        return worker_count(None, type(executor)(**options))

    assert assert_same(numbers(), executor).workers == CPUS
    assert (workers(num_cpus=0.25), workers(resources={"decoder": 1})) == (4 * CPUS, 1)
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "4")
    assert workers(num_cpus=0.25) == CPUS


def test_an_error_keeps_its_type_and_names_the_record(executor):
    class Mine(Exception):
        pass

    def fail(n):
        if n == 6:
            raise Mine("no")
        return n

    with pytest.raises(Mine) as caught:
        batches(numbers(fail), executor=executor)
    assert "record 6" in "".join(traceback.format_exception_only(caught.value))
    assert "in fail" in str(caught.value.__cause__)


def test_it_is_an_ordinary_executor(executor):
    with type(executor)() as own:
        assert list(own.map(pow, [2, 3], [5, 2], timeout=60)) == [32, 9]
        assert type(own.submit(int, "x", base=8).exception(60)) is ValueError
        assert (waiting := type(executor)(resources={"absent": 1}).submit(int)).cancel()
        assert futures.wait([waiting], 60).done
    with pytest.raises(RuntimeError, match="shut down"):
        own.submit(int)


def test_waiting_for_a_cpu_and_a_slow_batch_are_no_stall(executor, ray):
    here, busy = os.getpid(), ray.remote(num_cpus=CPUS)(lambda: time.sleep(2)).remote()
    slow = fl.sequence(range(20)).map(lambda n: time.sleep(0.1 * (os.getpid() != here)) or n).batch(20)
    assert assert_same(slow, executor, timeout=1.5, prefetch=1).restarts == 0
    ray.get(busy, timeout=60)


def test_a_killed_worker_changes_no_batch(executor, tmp_path):
    def die_once(n):
        if n == 5 and first_time(tmp_path / "died"):
            os.kill(os.getpid(), signal.SIGKILL)
        return n

    assert assert_same(numbers(die_once), executor, numbers()).restarts == 1


def test_stalled_workers_are_killed_and_change_no_batch(executor, tmp_path):
    def stall_once(n):
        if n in (1, 5) and first_time(tmp_path / f"stalled-{n}"):
            (tmp_path / f"{os.getpid()}.pid").touch()
            (time.sleep if n == 1 else ctypes.PyDLL(None).sleep)(200)  # The second keeps the GIL.
        return n

    assert assert_same(numbers(stall_once), executor, numbers(), timeout=1).restarts >= 2
    stalled = {int(path.stem) for path in tmp_path.glob("*.pid")}
    eventually(lambda: not stalled & {process.pid for process in descendants()})


def test_a_record_that_always_stalls_is_named_with_its_stack(executor):
    def hang(n):
        time.sleep(200 * (n == 2))
        return n

    with pytest.raises(TimeoutError, match=r"(?s)record 2: workers keep stalling.*in hang"):
        batches(numbers(hang, 4), executor=executor, timeout=1, prefetch=1)


def test_closing_stops_a_task_that_hangs(executor, tmp_path):
    def hang_later(n):
        if n == 4:
            (tmp_path / str(os.getpid())).touch()
            time.sleep(200)
        return n

    with fl.Loader(numbers(hang_later), executor=executor) as loader:
        next(epoch := iter(loader))
        worker = psutil.Process(int(eventually(lambda: os.listdir(tmp_path))[0]))
    eventually(lambda: not alive([worker]))
    del epoch


def test_wrong_options_and_a_missing_extra_say_so(executor, monkeypatch):
    with pytest.raises(ValueError, match="num_cpu"):
        type(executor)(num_cpu=1)
    with pytest.raises(ValueError, match="max_retries"):
        type(executor)(max_retries=1)
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.delitem(sys.modules, "feedline.ray")
    with pytest.raises(ImportError, match="its `ray` extra"):
        import feedline.ray  # noqa: F401


def test_the_tests_cluster_keeps_to_loopback(ray):
    sockets = []
    for process in descendants():
        with contextlib.suppress(psutil.NoSuchProcess):  # A worker may end after it was listed.
            sockets += process.net_connections()
    hosts = {ipaddress.ip_address(end.ip) for socket in sockets for end in (socket.laddr, socket.raddr) if end}
    assert hosts
    assert all((getattr(host, "ipv4_mapped", None) or host).is_loopback for host in hosts), hosts


def test_the_manuals_page_runs(ray, tmp_path, monkeypatch):
    monkeypatch.chdir(write_files(tmp_path))
    run("ray", names := {"shared": tmp_path, "augment": Decode(8)})
    assert len(names["tokens"]) == 2 * DOCUMENTS
