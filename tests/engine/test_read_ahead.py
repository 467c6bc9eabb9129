"""`max_bytes` and `prefetch` bound what a stream makes ahead, however many lanes it has."""

import itertools
import os
import threading
import time
import weakref

import pytest

import feedline as fl
from tests.workers.processes import eventually

alive = weakref.WeakSet()


class Large:
    """A record that claims 2 MiB, and counts its living kind."""

    nbytes = 2 << 20
    lock = threading.Lock()

    def __init__(self, _=None):
        with self.lock:
            alive.add(self)


def records():
    return fl.sequence(range(10**6))


LARGE = {
    "dataset": lambda: records().map(Large),
    "stream": lambda: records().stream().map(Large),
    "generator": lambda: fl.stream(lambda lane, lanes: map(Large, itertools.count())),
    "dealt generator": lambda: fl.stream(lambda: map(Large, itertools.count())),
    "map after a generator": lambda: fl.stream(lambda lane, lanes: map(Large, itertools.count())).map(lambda it: it),
    "mix": lambda: fl.mix({name: records().stream().map(Large) for name in "ab"}, {"a": 1, "b": 1}),
}


@pytest.mark.parametrize("name", LARGE)
@pytest.mark.parametrize("steps", [None, 500])
def test_large_records_stay_within_max_bytes(name, steps):
    alive.clear()
    options = {"workers": 2, "executor": "thread", "max_bytes": 16 << 20, "prefetch": 2, "steps": steps}
    with fl.Loader(LARGE[name]().batch(2), **options) as loader:
        held = [len(alive) for _ in itertools.islice(loader, 200)]
    assert max(held) <= 8 + 8  # The budget, and the batches that are being handed over.


@pytest.mark.slow
@pytest.mark.parametrize("prefetch", [1, 5])
def test_prefetch_is_the_number_of_a_streams_batches_that_are_collated_ahead(tmp_path, prefetch):
    data = records().stream(2).batch(2, collate=lambda numbers: (tmp_path / str(numbers[0])).touch())
    with fl.Loader(data, workers=2, prefetch=prefetch, steps=99) as loader:
        next(batches := iter(loader))
        eventually(lambda: len(os.listdir(tmp_path)) > prefetch)
        time.sleep(0.3)
        assert len(os.listdir(tmp_path)) == 1 + prefetch
        del batches


@pytest.mark.parametrize("prefetch", [1, 5])
def test_prefetch_is_the_number_of_chunks_that_a_lane_reads_ahead(monkeypatch, prefetch):
    monkeypatch.setattr("feedline._streams.mapped._LARGEST_CHUNK", 1)
    made = []
    with fl.Loader(
        records().stream(1).map(made.append).batch(1), executor="thread", prefetch=prefetch, steps=9
    ) as loader:
        next(batches := iter(loader))
        eventually(lambda: len(made) > prefetch)
        time.sleep(0.1)
        assert len(made) == 1 + prefetch
        del batches


@pytest.mark.slow
def test_batches_before_a_bad_record_arrive_although_it_was_read_ahead(monkeypatch):
    monkeypatch.setattr("feedline._streams.mapped._LARGEST_CHUNK", 1)  # A chunk fails as a whole.
    data = records().stream(1).shuffle(buffer=1).map(lambda n: 1 // (n - 40)).batch(2, collate=len)
    with fl.Loader(data, workers=1, prefetch=1, max_bytes=1, steps=99) as loader:
        found = []
        with pytest.raises(ZeroDivisionError, match="record 40"):
            found.extend(loader)
    assert found == [2] * 20
