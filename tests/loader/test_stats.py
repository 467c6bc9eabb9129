import dataclasses
import itertools
import time

import pytest

import feedline as fl
from tests.contract.pipelines import numbered

BUSY = fl.Stats(
    batches=10,
    records=1000,
    seconds=10.0,
    waited=8.0,
    startup=0.5,
    operations={"read": 1.0, "map(augment)": 18.0, "collate": 0.5},
    restarts=0,
    skipped=0,
    workers=2,
    executor="process",
)


def test_stats_count_records_and_charge_time_to_its_operation():
    def augment(record):
        time.sleep(0.005)
        return record

    with fl.Loader(numbered(10).map(augment).select("id").batch(4), workers=1) as loader:
        assert "Too few" in str(loader.stats())
        for _ in loader:
            time.sleep(0.01)
    stats = loader.stats()
    assert (stats.batches, stats.records, stats.workers, stats.executor) == (3, 10, 1, "process")
    assert list(stats.operations) == ["read", "map(augment)", "Select", "collate"]
    assert stats.operations["map(augment)"] >= 0.05
    assert 0 < stats.startup <= stats.waited <= stats.seconds - 0.02
    assert stats.records_per_second == 10 / stats.seconds


@pytest.mark.parametrize(
    ("changes", "verdict"),
    [
        ({}, "map(augment). Try more workers"),
        ({"waited": 0.6}, "training. The loader keeps up"),
        ({"executor": "thread"}, 'map(augment). Python functions share one core on threads: try executor="process"'),
        ({"executor": "caller", "workers": 0}, "map(augment). It runs in the caller"),
        ({"workers": 16}, "map(augment). The workers are often idle"),
        ({"operations": {"read": 19.0, "collate": 0.1}}, "read. Try more workers, which overlap"),
    ],
)
def test_printed_stats_name_the_bottleneck_and_what_to_try(changes, verdict):
    assert f"Bottleneck: {verdict}" in str(dataclasses.replace(BUSY, **changes))


@pytest.mark.parametrize(("sleeps", "executor"), [(True, "thread"), (False, "caller")])
def test_cached_batches_move_to_workers_for_a_slow_disk_and_not_for_a_busy_machine(monkeypatch, sleeps, executor):
    """Every batch takes a second by the clock. In one case it sleeps, and in the other it only waits for a core."""
    clock, naps = itertools.count(), itertools.count(step=sleeps)
    monkeypatch.setattr("feedline._indexed.feed.perf_counter", lambda: next(clock))
    monkeypatch.setattr("feedline._indexed.feed._usage", lambda: (next(naps), 0.0))
    loader = fl.Loader(numbered(40).cache(version="busy").batch(1))
    assert [batch["id"][0] for batch in loader] == list(range(40))
    assert loader.stats().executor == executor
