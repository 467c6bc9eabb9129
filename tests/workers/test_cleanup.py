"""However a loop ends, nothing is left running or lying about."""

import gc
import os
import signal
import subprocess
import time

import psutil
import pytest

import feedline as fl
from tests.workers.processes import alive, descendants, eventually, output_of, script

BUSY = """
    import time, numpy as np, feedline as fl
    data = fl.sequence(range(99)).map(lambda n: time.sleep(1e6 * (n > 3)) or np.zeros(100_000)).batch(4)
    loader = fl.Loader(data, workers=2)
    try:
        for batch in loader:
            print("running")
    except KeyboardInterrupt:
        print("interrupted")
        time.sleep(1e6)
"""


@pytest.fixture
def started():
    before = set(descendants())
    return lambda: set(descendants()) - before


def stuck_loader():
    return fl.Loader(fl.sequence(range(99)).map(lambda n: time.sleep(1e6 * (n > 3)) or n).batch(4), workers=2)


@pytest.mark.slow
def test_break_stops_even_stuck_workers(started):
    loader, running = stuck_loader(), set()
    for _ in loader:
        running = started()
        break
    assert len(running) == 3
    assert not alive(running)


def test_close_stops_the_workers_and_frees_their_descriptors(started):
    open_files = psutil.Process().num_fds()
    loader = stuck_loader()
    batches = iter(loader)
    next(batches)
    assert started()
    loader.close()
    assert not started()
    assert psutil.Process().num_fds() <= open_files


def test_dropping_an_old_iterator_leaves_a_newer_loops_workers(started):
    with fl.Loader(fl.sequence(range(8)).map(abs).batch(2), workers=1) as loader:
        old, new = iter(loader), iter(loader)
        next(old), next(new)
        running = started()
        del old
        assert started() == running != set()


def test_a_collected_loader_stops_its_workers(started):
    assert len(list(fl.Loader(fl.sequence(range(8)).map(abs).batch(2), workers=1))) == 4
    assert not started()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:A worker")
def test_a_loader_that_raised_for_a_fatal_record_is_still_collected(started):
    with pytest.raises(fl.DataError):
        list(fl.Loader(fl.sequence(range(8)).map(os._exit).batch(2), workers=1))
    gc.collect()
    assert not started()


@pytest.mark.slow
def test_ctrl_c_stops_the_workers_quietly_while_the_program_goes_on(tmp_path):
    with script(tmp_path, BUSY) as process:
        assert process.stdout.readline() == "running\n"
        assert descendants(process.pid)
        time.sleep(0.2)
        os.killpg(process.pid, signal.SIGINT)
        assert process.stdout.readline() == "interrupted\n"
        assert eventually(lambda: not descendants(process.pid))


@pytest.mark.slow
def test_two_runs_at_once_are_killed_and_leave_nothing(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    shared = set(os.listdir("/dev/shm"))
    with script(tmp_path, BUSY) as first, script(tmp_path, BUSY) as second:
        for process in (first, second):
            assert process.stdout.readline() == "running\n"
        children = descendants(first.pid) + descendants(second.pid)
        assert len(children) == 6
    assert eventually(lambda: not alive(children))
    assert not os.listdir(scratch)
    assert set(os.listdir("/dev/shm")) <= shared


@pytest.mark.slow
def test_a_very_small_dev_shm_is_no_obstacle(tmp_path):
    prefix = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=4k tmpfs /dev/shm && exec "$@"', "sh"]
    if subprocess.run([*prefix, "true"], capture_output=True, timeout=30).returncode:
        pytest.skip("needs a mount namespace of its own")
    code = """
        import os, numpy as np, feedline as fl
        data = fl.sequence(range(16)).map(lambda n: np.full(1 << 20, n, np.uint8)).batch(4)
        print(os.statvfs("/dev/shm").f_blocks, sum(int(batch.sum()) for batch in fl.Loader(data, workers=2)) >> 20)
    """
    assert output_of(tmp_path, code, *prefix) == "1 120\n"
