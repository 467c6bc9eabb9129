import itertools
import json
import os
import weakref
from collections import Counter

import numpy as np
import pytest

import feedline as fl
from tests.jobs import flat
from tests.streams.pipelines import (
    DOCUMENTS,
    LANES,
    Resumable,
    StreamJob,
    by_lane,
    corpus,
    is_kept,
    real_rows,
    take,
    tokenised,
)
from tests.text.test_packing import pieces
from tests.workers.processes import first_time

pytestmark = pytest.mark.filterwarnings("ignore:A step of")


def ids(steps):
    return [row["id"] for row in flat(steps)]


def numbers(count):
    return fl.stream(lambda: ({"id": number} for number in range(count)), LANES)


@pytest.mark.parametrize("size", [2, 24, 500])
def test_one_pass_has_every_record_once_in_a_new_order_and_no_empty_step(tmp_path, size):
    with StreamJob(tokenised(tmp_path).filter(is_kept).select("id").batch(size), shards=2) as job:
        first, second = list(job.real_steps(1)), list(job.real_steps(2))
    assert sorted(ids(first)) == sorted(ids(second)) == [n for n in range(300) if n % 3]
    assert ids(first) != ids(second)
    assert all(first)


@pytest.mark.slow
def test_a_stream_builds_no_index(tmp_path, monkeypatch):
    monkeypatch.setattr("feedline._sources.indexed.IndexedSource.__len__", None)
    files = fl.jsonl(corpus(tmp_path)).shuffle(window=2)
    assert next(iter(fl.mix({"a": files, "b": files}, {"a": 1, "b": 2}).map(lambda row: [2]).pack(4)))[
        "input_ids"
    ].all()


def test_the_last_batch_ends_the_epoch_and_a_dry_shard_sends_filler():
    loader = fl.Loader(fl.stream(by_lane, 4).batch(4), shard=(0, 4), workers=0)
    seen = [(batch["valid"].tolist(), loader.epoch) for batch in loader]
    assert seen == [([False], 0)] * 8 + [([False], 1)]
    with pytest.raises(TypeError, match="steps="):
        len(loader)


def test_iteration_gives_a_generators_own_order():
    assert [record["id"] for record in numbers(21)] == list(range(21))
    assert [real_rows(batch) for batch in numbers(9).batch(8)] == [[{"id": n} for n in range(8)], [{"id": 8}]]


@pytest.mark.parametrize("mode", ["split", "whole"])
def test_packing_keeps_every_token_in_its_document(mode):
    stream = fl.stream(lambda: [[], *DOCUMENTS], lanes=1)
    found = pieces(stream.pack(8, mode))
    if mode == "split":
        assert flat(found) == flat(DOCUMENTS)
        assert set(np.cumsum(list(map(len, found)))) >= set(np.cumsum(list(map(len, DOCUMENTS))))
    else:
        assert sorted(found) == sorted(tokens[at : at + 8] for tokens in DOCUMENTS for at in range(0, len(tokens), 8))


def test_cycling_packs_have_no_padding(tmp_path):
    assert all(row["input_ids"][-1] for row in flat(take(tokenised(tmp_path).pack(64).batch(8), steps=9)))


def test_token_batches_hold_every_record_within_the_budget(tmp_path):
    batches = list(tokenised(tmp_path).batch_by_tokens(24))
    assert max(batch["input_ids"].size for batch in batches) <= 24
    assert sorted(number for batch in batches for number in batch["id"]) == list(range(300))
    with pytest.raises(fl.DataError, match=r"\.jsonl, line \d+: 12 tokens"):
        list(tokenised(tmp_path).batch_by_tokens(11))
    assert sum(b["attention_mask"].sum() for b in tokenised(tmp_path).batch_by_tokens(1, too_long="truncate")) == 300


def short_documents(folder, count=2400):
    for file in range(LANES):
        records = ({"id": n, "input_ids": [n] * (2 + n * n % 9)} for n in range(file, count, LANES))
        (folder / f"{file}.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    return fl.jsonl(folder).shuffle(window=4, lanes=LANES).stream()


POOLED = {
    "token batches": lambda data: data.batch_by_tokens(512, per_step=LANES),
    "whole rows": lambda data: data.pack(512, "whole", pad_id=-1).batch(LANES),
    "a buffer": lambda data: data.shuffle(buffer=50_000).batch(50 * LANES, collate=fl.Pad(-1)),
}


@pytest.mark.parametrize("name", POOLED)
@pytest.mark.parametrize("is_repeated_first", [False, True])
def test_a_pool_larger_than_its_lane_gives_no_record_twice_in_a_pass(tmp_path, name, is_repeated_first):
    data = short_documents(tmp_path)
    batches = fl.Loader(POOLED[name](data.repeat() if is_repeated_first else data), steps=3, workers=0)
    found = [number for batch in batches for row in batch["input_ids"] for number in set(row.tolist()) if number > 0]
    assert len(set(found)) == len(found) > 1000


@pytest.mark.slow
def test_the_copies_of_a_small_source_in_a_mix_are_in_different_token_batches(tmp_path):
    large = fl.sequence(range(10**9)).map(lambda n: {"id": -1 - n, "input_ids": [1] * (2 + n % 9)})
    mixed = fl.mix({"small": short_documents(tmp_path, 240), "large": large}, {"small": 1, "large": 1})
    batches = [batch["id"].tolist() for batch in fl.Loader(mixed.batch_by_tokens(512), steps=160, workers=0)]
    assert sum(len(set(batch)) for batch in batches) > 0.95 * len(flat(batches))
    assert np.mean(np.array(flat(batches)) >= 0) == pytest.approx(0.5, abs=0.05)


def test_a_source_of_one_record_leaves_a_mixs_token_batches_full():
    large = fl.sequence(range(10**9)).map(lambda n: {"input_ids": [1] * (2 + n % 9)})
    mixed = fl.mix({"one": fl.sequence([{"input_ids": [2] * 5}]), "large": large}, {"one": 1, "large": 4})
    batches = fl.Loader(mixed.stream(2).batch_by_tokens(512), steps=80, workers=0)
    assert np.mean([batch["attention_mask"].sum() for batch in batches]) > 0.75 * 512


@pytest.mark.parametrize(("record_bytes", "stays"), [(100, False), (1 << 19, True)])
def test_a_cycling_lane_keeps_to_its_blocks_only_if_they_are_large(tmp_path, record_bytes, stays):
    for file in range(2):
        (tmp_path / f"{file}.jsonl").write_text((json.dumps({"id": file, "text": "x" * record_bytes}) + "\n") * 2)
    loader = fl.Loader(fl.jsonl(tmp_path).select("id").stream(2).batch(2), shard=(0, 2), steps=4, workers=0)
    assert [batch["id"].item() for batch in loader] == ([0, 0, 0, 0] if stays else [0, 0, 1, 1])


def test_a_tiny_source_is_sampled_evenly_by_many_lanes():
    counts = Counter(ids(take(fl.sequence([{"id": n} for n in range(100)]).stream().batch(64), epochs=1, steps=100)))
    assert len(counts) == 100
    assert max(counts.values()) - min(counts.values()) <= 2


def test_each_step_of_a_mix_has_its_proportions():
    data = fl.mix({"a": numbers(9).map(lambda _: {"id": 0}), "b": fl.sequence([{"id": 1}])}, {"a": 3, "b": 1})
    assert {tuple(np.bincount(ids([step]))) for step in take(data.batch(8), 20)} == {(6, 2)}


def test_a_changed_mix_goes_on_in_each_source_if_allowed():
    def batches(weight, **options):
        sources = {"a": numbers(999), "b": numbers(999).map(lambda row: {"id": -1 - row["id"]})}
        return fl.mix(sources, {"a": 1, "b": weight}, **options).batch(32)

    with StreamJob(batches(1)) as job:
        head, state = list(itertools.islice(job.real_steps(1), 2)), job.loaders[0].state_dict()
    with pytest.raises(fl.StateError, match="weights"):
        take(batches(3), 2, state=state)
    assert sorted(ids(head + take(batches(3, may_change=True), 2, state=state))) == list(range(-80, 48))


@pytest.mark.filterwarnings("ignore:.*no cursor")
def test_a_changed_mix_refuses_a_state_that_would_skip_records():
    def loader(weight, **options):
        data = fl.mix({"a": numbers(99), "b": numbers(99)}, {"a": 1, "b": weight}, may_change=True)
        return fl.Loader(data.batch(8), workers=0, **options)

    for options, message in [({"shard": (0, 2)}, "no cursor for"), ({"accumulate": 2}, "inside a step")]:
        next(iter(first := loader(1, **options)))
        second = loader(3, accumulate=first.accumulate)
        with pytest.raises(fl.StateError, match=message):
            second.load_state_dict(first.state_dict()) or next(iter(second))


def test_a_later_resume_does_not_read_a_lane_again_from_before_a_change_of_the_mix():
    def after_a_step(weight, shard, state=None):
        data = fl.mix({"a": numbers(99), "b": numbers(99)}, {"a": 1, "b": weight}, may_change=True)
        loader = fl.Loader(data.batch(8), workers=0, shard=shard)
        if state:
            loader.load_state_dict(json.loads(json.dumps(state)))
        next(iter(loader))
        return loader.state_dict()

    changed = after_a_step(3, (0, 2), after_a_step(1, (0, 2)))
    later = after_a_step(3, (0, 2), changed)
    assert later["step"] == 3
    for state in (changed, later):
        with pytest.raises(fl.StateError, match="no cursor for"):
            after_a_step(3, (0, 1), state)


def test_a_shuffle_that_keeps_the_only_record_out_of_a_lane_is_no_error():
    data = fl.sequence([{"id": 0}, {"id": 1}]).shuffle(7).stream(3).filter(lambda record: record["id"])
    assert ids(take(data.batch(6), epochs=1, steps=5)) == [1] * 30


def test_one_pass_drops_only_short_steps_if_their_size_does_not_divide_the_lanes():
    data = fl.stream(lambda lane, lanes: ({"id": 10 * lane + n} for n in range(4 if lane else 0)), 3)
    assert ids(take(data.batch(2, last="drop"), epochs=1)) == [11, 21, 13, 23]


def test_a_resume_with_too_few_records_left_for_a_larger_step_ends_the_epoch():
    data = fl.sequence(range(14)).stream(2).batch(per_shard=2, last="drop")
    first, second = fl.Loader(data, workers=0), fl.Loader(data, workers=0, shard=(0, 2))
    assert len(list(itertools.islice(first, 6))) == 6
    second.load_state_dict(first.state_dict())
    assert (list(second), second.epoch) == ([], 1)
    assert [batch.tolist() for batch in second] == [[0, 2], [4, 6], [8, 10]]  # The first lane.


@pytest.mark.parametrize("steps", [None, 5])
def test_a_filter_that_passes_nothing_raises(steps):
    with pytest.raises(fl.DataError, match="yields nothing"):
        take(numbers(20).filter(lambda record: False).batch(8), steps=steps)


def test_so_does_one_on_endless_data(monkeypatch):
    monkeypatch.setattr("feedline._streams.mapped._MOST_DROPPED", 1600)
    for endless in (numbers(20).repeat(), fl.stream(lambda: itertools.count(), 2)):
        with pytest.raises(fl.DataError, match="passed the stream's filters"):
            take(endless.filter(lambda record: False).batch(8), steps=5)


@pytest.mark.parametrize(
    ("tokens", "batched"),
    [
        ([], lambda stream: stream.pack(4).batch(2)),
        ([], lambda stream: stream.pack(4, "whole").batch(2)),
        ([1] * 9, lambda stream: stream.batch_by_tokens(4, too_long="drop")),
    ],
)
def test_so_do_endless_records_that_are_all_empty_or_too_long(monkeypatch, tokens, batched):
    monkeypatch.setattr("feedline._streams.stage._MOST_UNUSED", 200)
    with pytest.raises(fl.DataError, match="no tokens, or were dropped"):
        take(batched(fl.stream(lambda: [tokens] * 99, 2)), steps=5)


def test_one_pass_with_no_full_step_to_keep_says_so():
    with pytest.raises(fl.DataError, match="no full step"):
        take(numbers(3).batch(8, last="drop"))


@pytest.fixture
def short_queues(monkeypatch):
    for name, value in {"_FREELY_HELD": 0, "_LONGEST_LAG": 16, "_LARGEST_PULL": 32}.items():
        monkeypatch.setattr(f"feedline._streams.generated.{name}", value)
    monkeypatch.setattr("feedline._streams.mapped._LARGEST_CHUNK", 4)


@pytest.mark.parametrize("bound", [{}, {"_LONGEST_LAG": 10**9, "_MOST_HELD": 20_000}])
def test_lanes_that_fall_behind_do_not_hold_the_data(short_queues, monkeypatch, bound):
    for name, value in bound.items():
        monkeypatch.setattr(f"feedline._streams.generated.{name}", value)
    alive, counts = weakref.WeakSet(), []

    class Payload:
        pass

    def records():
        for number in range(1200):
            alive.add(payload := Payload())
            counts.append(len(alive))
            yield {"id": number, "payload": payload}

    data = fl.stream(records, 4).filter(lambda row: row["id"] % 4).select("id")
    assert [row["id"] for row in data] == [number for number in range(1200) if number % 4]
    assert max(counts) < 200
    assert len(counts) <= 3 * 1200


@pytest.mark.slow
@pytest.mark.parametrize("steps", [None, 150])
def test_lanes_that_move_to_another_iterator_give_the_same_steps(request, steps):
    data = fl.stream(Resumable(900), LANES).filter(lambda row: row["id"] % (row["id"] % 8 * 8 + 9) < 4).batch(8)
    unbroken = take(data, 150, steps=steps)
    request.getfixturevalue("short_queues")
    with StreamJob(data, shards=2, steps=steps) as job:
        head, state = list(itertools.islice(job.real_steps(2), 30)), job.gathered_state()
    assert head + take(data, 120, shards=4, steps=steps, state=state) == unbroken


def test_a_shard_runs_a_dealt_generator_once_for_each_pass():
    passes = []

    class Noting:
        def set_epoch(self, epoch):
            passes.append(epoch)

        def __iter__(self):
            return iter(range(80))

    list(fl.Loader(fl.stream(Noting, LANES).batch(8), shard=(0, 2), steps=50, workers=0))
    assert len(passes) == len(set(passes)) == 5


def test_another_shards_lanes_share_one_replay():
    starts = []
    data = fl.stream(lambda: starts.append(None) or [{"id": n} for n in range(80)], LANES).batch(8, last="drop")
    with StreamJob(data) as job:
        next(job.real_steps(1))
        state = job.loaders[0].state_dict()
    loader = fl.Loader(data, shard=(0, 2), workers=0)
    loader.load_state_dict(state)
    starts.clear()
    assert len(list(loader)) == 9
    assert len(starts) == 2


def test_a_map_that_shrinks_large_records_does_not_read_far_ahead():
    made, large = [], bytes(1 << 19)

    def records(lane, lanes):
        while True:
            made.append(lane)
            yield large

    next(iter(fl.Loader(fl.stream(records, 16).map(len).batch(16), steps=1, workers=0)))
    assert len(made) <= 16 * 8


def test_a_bad_line_is_named_after_a_shuffle_and_dropped_by_skip_errors(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"id": 1}\n{"id": 0}\n{oops\n{"id": 2}\n')
    stream = fl.jsonl(tmp_path / "a.jsonl").stream(2)
    with pytest.raises(fl.DataError, match=r"a\.jsonl, line 3"):
        list(stream)
    with pytest.raises(ZeroDivisionError, match=r"a\.jsonl, line 2"):
        list(stream.skip_errors().shuffle().map(lambda row: 2 // row["id"]))
    loader = fl.Loader(stream.shuffle().map(lambda row: 2 // row["id"]).skip_errors().batch(4), workers=0)
    assert sorted(flat(batch["data"].tolist() for batch in loader)) == [1, 2]
    assert loader.stats().skipped == 2
    with pytest.raises(fl.DataError, match="limit=0"):
        list(stream.skip_errors(0))


def test_after_an_exception_the_same_batch_is_tried_again(tmp_path):
    def flaky(record):
        if record["id"] == 45 and first_time(tmp_path / "flag"):
            raise OSError(5, "Input/output error")
        return record

    batches, found = iter(fl.Loader(numbers(64).map(flaky).batch(8), steps=8, workers=0)), []
    with pytest.raises(OSError, match="record 45"):
        found.extend(batch["id"].tolist() for batch in batches)
    assert flat(found + [batch["id"].tolist() for batch in batches]) == list(range(64))


def test_a_resume_uses_the_iterables_own_state_and_reads_it_once_for_all_lanes():
    starts = []

    class Noting(Resumable):
        def __iter__(self):
            starts.append(self.next)
            return super().__iter__()

    data = fl.stream(Noting, LANES).batch(400)
    with StreamJob(data, steps=7) as job:
        list(itertools.islice(job.real_steps(1), 6))
        state = job.loaders[0].state_dict()
    assert sorted(ids(take(data, 1, steps=7, state=state))) == list(range(2400, 2800))
    assert len(starts) == 2
    assert starts[1] > 1000


def test_lanes_without_a_cursor_are_replayed_with_a_warning_and_a_damaged_one_is_refused():
    data = numbers(64).batch(8)
    with StreamJob(data, shards=2) as job:
        next(job.real_steps(1))
        state = job.loaders[0].state_dict()
    with pytest.warns(UserWarning, match="4 of this shard's lanes.*gather_state"):
        assert ids(take(data, epochs=1, state=state)) == list(range(8, 64))
    state["lanes"]["cursors"]["0"][1] = "damaged"
    with pytest.raises(fl.StateError, match="'lanes'"):
        take(data, state=state)
    with pytest.raises(fl.StateError, match="in 8 lanes"):
        take(fl.stream(list, 4).batch(8), state=state)


@pytest.mark.slow
@pytest.mark.parametrize("buffer", [None, 50])
def test_a_hugging_face_iterable_resumes_exactly(buffer):
    import datasets

    theirs = datasets.Dataset.from_dict({"id": range(3000)}).to_iterable_dataset(num_shards=3)
    data = fl.stream(theirs if buffer is None else theirs.shuffle(0, buffer_size=buffer), LANES).batch(400)
    with StreamJob(data) as job:
        head, state = list(itertools.islice(job.real_steps(1), 5)), job.loaders[0].state_dict()
    assert sorted(ids(head + take(data, epochs=1, shards=2, state=state))) == list(range(3000))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:A worker")
def test_killed_workers_change_nothing(tmp_path):
    def records():
        for number in range(3000):
            if number == 2500 and first_time(tmp_path / "generator"):
                os._exit(1)
            yield {"id": number}

    def fatal(record):
        return os._exit(1) if record["id"] == 7 else record

    data = fl.stream(records, LANES).map(fatal).skip_errors().batch(400)
    assert sorted(ids(take(data, epochs=1, workers=2, executor="process"))) == [n for n in range(3000) if n != 7]


def test_what_cannot_be_a_stream_says_why():
    with pytest.raises(TypeError, match="only once"):
        fl.stream(iter([1]))
    with pytest.raises(TypeError, match="lane, lanes"):
        fl.stream(lambda lane: [])
