import errno
import multiprocessing
import os
import signal
import time

import numpy as np
import pytest

from feedline._storage.atomic import atomic_write
from feedline._storage.build_once import build_once

DEADLINE = 60
spawn = multiprocessing.get_context("spawn")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE", str(tmp_path))
    return tmp_path / "numbers"


def numbers(key="key", halfway=lambda: None):
    def build(writer):
        writer.append("odd size", np.ones(3, np.uint8))
        writer.append("values", np.arange(500))
        halfway()
        writer.append("values", np.arange(500, 1000))
        writer.append("empty", np.empty(0, np.float32))
        return {"build": os.urandom(8).hex()}

    file = build_once("numbers", key, build=build, is_fresh=lambda _: True, task="counting")
    assert {name: array.tolist() for name, array in file.arrays.items()} == {
        "odd size": [1, 1, 1],
        "values": list(range(1000)),
        "empty": [],
    }
    return file


def race(start, builds):
    start.wait(DEADLINE)
    builds.put(numbers(halfway=lambda: time.sleep(0.2)).metadata["build"])


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def die_while_building():
    numbers(halfway=die)


def die_while_publishing():
    os.fsync = die
    numbers()


def test_arrays_are_aligned_and_read_only():
    flags = numbers().arrays["values"].flags
    assert flags.aligned
    assert not flags.writeable


@pytest.mark.slow
def test_processes_on_a_cold_cache_share_one_build():
    start, builds = spawn.Barrier(4), spawn.Queue()
    ranks = [spawn.Process(target=race, args=(start, builds), daemon=True) for _ in range(4)]
    for rank in ranks:
        rank.start()
    assert len({builds.get(timeout=DEADLINE) for _ in ranks}) == 1
    for rank in ranks:
        rank.join(DEADLINE)


@pytest.mark.parametrize("builder", [die_while_building, die_while_publishing])
def test_a_killed_builder_leaves_nothing_in_the_way(cache, builder):
    process = spawn.Process(target=builder, daemon=True)
    process.start()
    process.join(DEADLINE)
    assert process.exitcode == -signal.SIGKILL
    assert not list(cache.glob("*.arrays"))
    numbers()
    assert [path.suffix for path in cache.iterdir() if path.suffix != ".lock"] == [".arrays"]


def test_a_failed_build_publishes_nothing_and_frees_the_lock():
    with pytest.raises(ZeroDivisionError):
        numbers(halfway=lambda: 1 / 0)
    assert numbers().metadata == numbers().metadata


@pytest.mark.parametrize("kept", [slice(0), slice(5), slice(4000), slice(-1), slice(4000, None), slice(-20, None)])
def test_a_damaged_file_is_built_again(cache, kept):
    first = numbers().metadata
    (path,) = cache.glob("*.arrays")
    path.write_bytes(path.read_bytes()[kept])
    assert numbers().metadata != first


def test_the_first_copy_stays_on_a_file_system_without_hard_links(tmp_path, monkeypatch):
    def link(*_):
        raise OSError(errno.EPERM, os.strerror(errno.EPERM))

    monkeypatch.setattr(os, "link", link)
    for content in (b"first", b"second"):
        with atomic_write(tmp_path / "file", replace=False) as file:
            file.write(content)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"first"]


def test_files_unused_for_a_month_are_cleared_out(cache):
    used, unused = numbers("used").metadata, numbers("unused").metadata
    for path in cache.iterdir():
        os.utime(path, (0, 0))
    numbers("used")
    numbers("new")
    assert numbers("used").metadata == used
    assert numbers("unused").metadata != unused
