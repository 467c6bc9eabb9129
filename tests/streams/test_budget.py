"""A stream stays within `max_bytes` however many sources and lanes it has, or says what to change."""

import itertools
import pickle
import re
import tracemalloc
import weakref
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

import feedline as fl
from feedline._records.footprint import REF_BYTES, footprint, held_by
from feedline._records.refs import refs_to
from feedline._streams.budget import MemoryBudget
from feedline._streams.tagging import Tagger

MB = 10**6


class Census:
    """Makes records that claim a size without taking it, and knows how many bytes of them are alive."""

    def __init__(self, size):
        self.size, self.alive = size, weakref.WeakValueDictionary()

    def __call__(self, number):
        record = Claim(self.size(number) if callable(self.size) else self.size)
        self.alive[id(record)] = record
        return record

    def peak(self, data, steps, **options):
        with fl.Loader(data.batch(8, collate=len), steps=steps, **options) as loader:
            return max(len(self.alive) for _ in loader) * self.size


class Claim:
    def __init__(self, nbytes):
        self.nbytes = nbytes


def numbers(lanes):
    return fl.sequence(range(10**6)).stream(lanes)


def mix_of(sources, make):
    return fl.mix({f"s{n}": make() for n in range(sources)}, {f"s{n}": 1 for n in range(sources)})


def first_batch(data, **options):
    with fl.Loader(data, steps=9, **{"workers": 0} | options) as loader:
        return next(iter(loader))


@pytest.mark.slow
@pytest.mark.parametrize("buffer", [None, 64])
def test_a_mix_that_would_read_far_ahead_stays_within_max_bytes(buffer):
    census = Census(50_000)
    part = numbers(4).map(census)
    data = mix_of(4, lambda: part.shuffle(buffer=buffer) if buffer else part)
    peak = census.peak(data, 60, workers=2, executor="thread", prefetch=8, max_bytes=36 * MB)
    assert 9 * MB < peak <= 36 * MB


@pytest.mark.parametrize(("max_bytes", "least", "most"), [(None, 0.2e9, 0.8e9), (10**10, 0.8e9, 1e10)])
def test_chunks_fill_a_large_max_bytes_only_if_it_was_given(monkeypatch, max_bytes, least, most):
    monkeypatch.setattr("feedline._engine.workers.memory_per_rank", lambda: 8 * 10**10)
    monkeypatch.setattr("feedline._streams.budget.LARGEST_CHUNK_BYTES", 10**10)
    monkeypatch.setattr("feedline._streams.mapped._CHUNK_SECONDS", (1000, 1000))
    census = Census(20 * MB)
    assert least < census.peak(numbers(1).map(census), 40, workers=0, max_bytes=max_bytes) < most


@pytest.mark.filterwarnings("ignore:max_bytes is")
@pytest.mark.parametrize(("buffer", "max_bytes", "least"), [(1, 1000, 32 << 10), (8192, 10 * MB, 400_000)])
def test_chunks_stay_large_where_small_ones_would_save_little(monkeypatch, buffer, max_bytes, least):
    budgets, divide = [], MemoryBudget._divide
    monkeypatch.setattr(MemoryBudget, "_divide", lambda self: (budgets.append(self), divide(self)))
    first_batch(numbers(8).map(Census(2000)).shuffle(buffer=buffer).batch(8, collate=len), max_bytes=max_bytes)
    assert budgets[-1].chunk_bytes >= least


def test_idle_workers_do_not_fill_max_bytes_when_every_lane_has_a_chunk_ahead(monkeypatch):
    monkeypatch.setattr("feedline._streams.mapped._LARGEST_CHUNK", 1)
    monkeypatch.setattr("feedline._engine.workers.Workers.has_idle", lambda self: True)
    census = Census(1)
    assert census.peak(numbers(32).map(census), 12, workers=4, executor="thread") <= 32 + 8


def test_more_sources_and_lanes_than_fit_are_refused_before_anything_is_read():
    read = []
    data = mix_of(20, lambda: numbers(128).map(read.append)).batch(128)
    with pytest.raises(ValueError, match=r"(?s)max_bytes is 20MB.*128 lanes.*readers of 20 sources.*fewer lanes="):
        first_batch(data, max_bytes=20 * MB)
    assert not read


def test_a_source_with_no_weight_takes_no_room():
    sources = {f"s{n}": numbers(128) for n in range(20)}
    data = fl.mix(sources, {name: int(name == "s3") for name in sources}).batch(128)
    assert sorted(first_batch(data, max_bytes=20 * MB)) == list(range(128))


def tokens(length):
    ids = np.zeros(length, np.int64)
    return lambda _: {"input_ids": ids}


HOLDERS = {
    "shuffle buffers": lambda: numbers(8).map(Census(100_000)).shuffle(buffer=128),
    'the buffers of "whole" packing': lambda: numbers(8).map(tokens(4096)).pack(4096, "whole"),
    "the documents being packed": lambda: numbers(8).map(tokens(200_000)).pack(16),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_what_cannot_shrink_is_named_before_the_first_batch_with_a_max_bytes_that_works(monkeypatch, holder):
    monkeypatch.setattr("feedline._streams.budget._LARGE_MIX", 8)
    data = mix_of(2, HOLDERS[holder]).batch(8, collate=len)
    with pytest.raises(ValueError, match=f"reads ahead: [\\d.]+MB in {holder}") as refusal:
        first_batch(data, max_bytes=10 * MB)
    advice = float(re.search(r"Raise max_bytes: ([\d.]+)MB", str(refusal.value))[1])
    with fl.Loader(data, steps=3, workers=0, max_bytes=int(advice * MB)) as loader:
        assert list(loader) == [8] * 3


@pytest.mark.parametrize(("sources", "max_bytes"), [(3, None), (2, 10 * MB), (1, 10 * MB)])
def test_the_default_max_bytes_and_a_small_mix_only_warn(monkeypatch, sources, max_bytes):
    monkeypatch.setattr("feedline._streams.budget._LARGE_MIX", 16)
    monkeypatch.setattr("feedline._engine.workers.memory_per_rank", lambda: 80 * MB)
    data = mix_of(sources, HOLDERS["shuffle buffers"]).batch(8, collate=len)
    with pytest.warns(RuntimeWarning, match="max_bytes is 10MB.*in shuffle buffers") as warned:
        assert list(fl.Loader(data, steps=5, workers=0, max_bytes=max_bytes)) == [8] * 5
    assert len(warned) == 1


def test_records_that_grow_do_not_end_a_run_that_is_under_way(monkeypatch):
    monkeypatch.setattr("feedline._streams.budget._LARGE_MIX", 1)
    census = Census(lambda number: 1 if number < 8 else 1000 * MB)
    data = mix_of(2, lambda: numbers(1).map(census).shuffle(buffer=1)).batch(8, collate=len)
    with pytest.warns(RuntimeWarning, match="in shuffle buffers"):
        assert list(fl.Loader(data, steps=10, workers=0, max_bytes=20 * MB)) == [8] * 10


@pytest.mark.slow
def test_batches_and_states_are_the_same_under_any_max_bytes():
    def document(number):
        return {"input_ids": [number] * (number % 23)}

    parts = {
        "planned": numbers(4).map(document).shuffle(1, buffer=8).pack(16, "whole"),
        "generated": fl.stream(lambda lane, lanes: map(document, itertools.count(lane, lanes)), 4).pack(16),
    }
    data = fl.mix(parts, {"planned": 2, "generated": 1}).map(lambda row: row["input_ids"]).batch(8)

    def run(**options):
        with fl.Loader(data, steps=6, **options) as loader:
            return [(batch.tolist(), loader.state_dict()) for batch in loader]

    expected = run(workers=0)
    for max_bytes in (1, 200_000):
        assert run(workers=2, executor="thread", max_bytes=max_bytes) == expected


RECORDS = {
    "short text": lambda n: {"text": f"{n} words"},
    "text with an emoji": lambda n: {"text": f"{n} words " * 200 + "🙂"},
    "tokens": lambda n: {"input_ids": list(range(n, n + 700))},
    "nested": lambda n: {"messages": [{"role": "user", "content": f"{n} {turn}"} for turn in range(9)]},
}


@pytest.mark.parametrize("name", RECORDS)
@pytest.mark.parametrize("count", [1, 100])
def test_a_chunk_is_counted_as_no_less_than_python_allocates(name, count):
    sent = pickle.dumps(refs_to(list(map(RECORDS[name], range(count)))))
    tracemalloc.start()
    try:
        chunks = [pickle.loads(sent) for _ in range(10)]
        allocated = tracemalloc.get_traced_memory()[0] / 10
    finally:
        tracemalloc.stop()
    for counted in (footprint(chunks[0][0][0]) + count * REF_BYTES, held_by(chunks[0])):
        assert 0.9 * allocated < counted < 2 * allocated + count * REF_BYTES + 1000


def test_tagged_rows_are_not_counted_as_if_each_had_its_own_columns():
    refs = refs_to([dict.fromkeys("abcdefgh", n) for n in range(100)])
    tagged = [Tagger("source", None).tagged(ref, "web", ()) for ref in refs]
    assert held_by(refs) < held_by(tagged) < held_by(refs) + 100 * 1500


def resident_kilobytes(folder):
    """Of the files under this folder that this process maps."""
    maps = re.findall(r"(?ms)^[0-9a-f]+-[0-9a-f]+ ([^\n]*)\n.*?^Rss: +(\d+)", Path("/proc/self/smaps").read_text())
    return [int(size) for name, size in maps if str(folder) in name]


WRITERS = {
    "a.parquet": pq.write_table,
    "a.arrow": lambda table, path: feather.write_feather(table, path, "uncompressed"),
    "zstd.arrow": lambda table, path: feather.write_feather(table, path, "zstd"),
}


@pytest.mark.skipif(not Path("/proc/self/smaps").exists(), reason="needs Linux")
@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_a_stream_leaves_none_of_a_large_block_resident(tmp_path, monkeypatch, name, is_shuffled):
    monkeypatch.setenv("FEEDLINE_CACHE", str(tmp_path / "cache"))
    if is_shuffled:
        monkeypatch.setattr("feedline._sources.formats.table._LARGE_BLOCK", 1000)
    texts = [f"{n:04}" * 100 for n in range(200)]
    WRITERS[name](pa.table({"text": texts}), path := tmp_path / name)
    data = (fl.parquet if name.endswith("parquet") else fl.arrow)(path)
    stream = data.shuffle(window=1, lanes=2).stream() if is_shuffled else data.stream(2)
    assert sorted(record["text"] for record in stream.repeat(2)) == sorted(2 * texts)
    assert set(resident_kilobytes(tmp_path if name == "a.arrow" else tmp_path / "cache")) == {0}
