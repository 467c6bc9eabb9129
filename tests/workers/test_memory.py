"""Shared memory for batches and for sources."""

import os
import time

import numpy as np
import psutil
import pytest

import feedline as fl
from feedline.torch import Loader
from tests.workers.processes import eventually, workers


def filled(count, size=100_000):
    return fl.sequence(range(count)).map(lambda n: np.full(size, n, np.float32)).batch(1)


@pytest.mark.parametrize("executor", [pytest.param("process", marks=pytest.mark.slow), "thread"])
def test_held_batches_and_their_views_are_never_overwritten(executor):
    open_files = psutil.Process().num_fds()
    with Loader(filled(500, 20_000), workers=2, executor=executor) as loader:
        held = [batch[0, ::1000] for batch in loader]
        assert psutil.Process().num_fds() < open_files + 20
    assert [view.unique().tolist() for view in held] == [[n] for n in range(500)]


@pytest.mark.slow
def test_buffers_are_used_again_once_let_go():
    with fl.Loader(filled(200), workers=2) as loader:
        assert len({batch.ctypes.data for batch in loader}) < 20


@pytest.mark.slow
def test_memory_in_flight_is_bounded_in_bytes(tmp_path):
    def note(n):
        (tmp_path / str(n)).touch()
        return np.zeros(1 << 20, np.uint8)

    with fl.Loader(fl.sequence(range(99)).map(note).batch(1), workers=2, prefetch=50, max_bytes=3 << 20) as loader:
        batches = iter(loader)
        next(batches)
        eventually(lambda: len(os.listdir(tmp_path)) >= 4)
        time.sleep(0.3)
        assert len(os.listdir(tmp_path)) == 4


def test_a_batch_larger_than_the_bound_still_comes():
    with fl.Loader(filled(5), workers=2, max_bytes=1) as loader:
        assert [batch[0, 0] for batch in loader] == [0, 1, 2, 3, 4]


@pytest.mark.slow
def test_workers_share_one_copy_of_two_million_paths():
    paths = [f"/data/train/n{n % 1000:08}/image_{n:09}.JPEG" for n in range(2_000_000)]
    with fl.Loader(fl.sequence(paths).shuffle().map(len).batch(20_000), workers=4) as loader:
        assert sum(int(batch.sum()) for batch in loader) == sum(map(len, paths))
        private = [worker.memory_full_info().uss for worker in workers()]
    assert len(private) == 4
    assert max(private) < 40 << 20  # The list takes 200 MB.
