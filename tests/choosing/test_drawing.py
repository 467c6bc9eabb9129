"""`sample` and `balance` draw anew each epoch, and are planned like any other order."""

import itertools
import pickle
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import feedline as fl
from feedline._pipeline.pipeline import program_of
from feedline._plan.choosing import _below
from feedline._plan.keys import scramble
from feedline._plan.order import Picks
from feedline._plan.permutation import permute_each
from feedline.vision import Decode
from tests.choosing.data import add_noise, epochs_of, ids_of, jsonl, labelled, resumes, state_of
from tests.jobs import Job, flat, run

TEN = labelled("aaaaaabbbc")
DRAWN = {"sample": lambda data: data.sample(np.arange(len(data)) + 1), "balance": lambda data: data.balance()}


@pytest.fixture(params=DRAWN)
def drawn(request):
    return DRAWN[request.param]


def planned(data, epoch=0):
    return program_of(data).order.resolve(Picks.at(np.arange(len(data)), epoch)).ids


def test_samples_follow_the_weights():
    weights = np.array([0, 1, 2, 0, 5, 0.5, 1.5, 0])
    expected = weights / 10 * 50_000
    found = np.bincount(planned(fl.sequence(range(8)).sample(weights, 50_000)), minlength=8)
    assert (abs(found - expected) <= 4 * np.sqrt(expected)).all()


def test_a_field_an_array_and_any_scale_draw_alike():
    weights = [3, 0, 1, 4]
    data = labelled(weights)
    scaled = [data.sample(np.array(weights) * scale, 40) for scale in (1, 2.0**1021, 2.0**-1070)]
    assert {tuple(planned(each)) for each in scaled} == {tuple(planned(data.sample("label", 40)))}


def test_draws_are_scaled_exactly():
    keys = np.append(scramble(np.arange(200, dtype=np.uint64)), np.uint64(2**64 - 1))
    for limit in (1, 7, 2**32 + 1, 2**62 - 12345):
        assert _below(keys, limit).tolist() == [key * limit >> 64 for key in keys.tolist()]


def test_small_permutations_are_all_equally_likely():
    keys = np.repeat(scramble(np.arange(12_000, dtype=np.uint64)), 4)
    found = permute_each(np.tile(np.arange(4), 12_000), np.full(48_000, 4), keys).reshape(-1, 4)
    counts = Counter(map(tuple, found.tolist()))
    assert set(counts) == set(itertools.permutations(range(4)))
    assert all(abs(count - 500) < 4 * 500**0.5 for count in counts.values())


@settings(max_examples=25)
@given(st.lists(st.integers(0, 6), min_size=1, max_size=30), st.none() | st.integers(1, 50))
def test_classes_are_even_and_give_all_their_records_before_any_again(labels, size):
    data = labelled(labels).balance(size=size)
    epochs = [planned(data, epoch).tolist() for epoch in range(4)]
    assert len(data) == (size or len(labels))
    for ids in (*epochs, flat(epochs)):
        counts = [sum(labels[number] == label for number in ids) for label in set(labels)]
        assert max(counts) - min(counts) <= 1
    for label, members in Counter(labels).items():
        its = [number for number in flat(epochs) if labels[number] == label]
        cycles = [its[start : start + members] for start in range(0, len(its), members)]
        assert all(len(set(cycle)) == len(cycle) for cycle in cycles)


def test_epochs_seeds_and_an_earlier_shuffle_each_change_the_order():
    data = labelled("aaab" * 10)
    orders = [*epochs_of(data.balance(), 2), ids_of(data.balance(seed=1)), ids_of(data.shuffle(5).balance())]
    orders += [*epochs_of(data.sample("id"), 2), ids_of(data.sample("id", seed=1)), ids_of(data.shuffle().sample("id"))]
    assert len(set(map(tuple, orders))) == 8


def test_the_orders_are_frozen():
    data = TEN
    assert epochs_of(data.sample("id", 6, seed=1), 2) == [[7, 8, 5, 4, 6, 7], [5, 7, 7, 9, 5, 5]]
    assert epochs_of(data.shuffle(2).balance(size=7, seed=1), 2) == [[9, 4, 6, 1, 9, 7, 9], [8, 2, 9, 9, 7, 3, 5]]
    assert ids_of(data.split(0.4, seed=1)[1]) == [2, 3, 5, 6]
    assert ids_of(data.split(0.4, seed=1, stratify="label")[1]) == [1, 2, 3, 7]
    inside = fl.concat([data[:1].random_map(add_noise), data.take([3, 3]).balance().random_map(add_noise)])
    assert [round(noise, 4) for noise in epochs_of(inside, 2, "noise")[1]] == [0.073, 0.7083, 0.0248]
    assert str(program_of(data.take([4, 1, 9]).split(0.3, 1, "label")[0].balance()).order) == (
        "records.take(<3 ids, 257da6d8>).split(<1 records>, seed=1, stratify=<1131b9fe>)[0]"
        ".balance(<73c9867d>, size=2, seed=0)"
    )
    assert str(program_of(data.sample([1.5] * 10)).order) == "records.sample(<d4d584c3>, size=10, seed=0)"


def test_copies_have_their_own_draws(drawn):
    epochs = epochs_of(drawn(TEN).repeat_each(2).random_map(add_noise), 3, "noise")
    assert len(set(flat(epochs))) == 60


def test_a_run_resumes_on_other_shards_and_is_explained(drawn):
    data = drawn(labelled("aaab" * 8)).random_map(add_noise).batch(6, last="drop")
    unbroken = run(data, epochs=3)
    with Job(data, shards=2) as job:
        head = list(itertools.islice(job.steps(3), 7))
        state, explained = job.loaders[1].state_dict(), job.loaders[0].explain(step=3, epoch=2)
    assert head + run(data, epochs=3, shards=3, state=state) == unbroken
    assert [record.id for record in explained.records] == [row["id"] for row in unbroken[13]]


def test_a_slice_keeps_one_draw_and_can_be_filtered(drawn):
    data = drawn(TEN)
    assert [sorted(ids) for ids in epochs_of(data[:8], 3)] == [sorted(ids_of(data)[:8])] * 3
    assert ids_of(data[:8].cache(version=repr(data))) == ids_of(data)[:8]


def test_a_mix_a_repeat_and_a_stream_go_through_the_epochs(drawn):
    data = drawn(TEN)
    expected = flat(epochs_of(data, 3))
    assert ids_of(data.repeat(3)) == ids_of(fl.mix({"a": data}, size=30)) == expected
    assert [row["id"] for row in flat(run(data.stream(2).batch(2), epochs=3))] == expected


def test_packing_goes_on_as_a_stream(drawn):
    data = drawn(fl.sequence([{"id": n, "label": n < 3, "input_ids": [n + 1] * 2} for n in range(10)]))
    for packed in (data.pack(2).batch(1), data.batch_by_tokens(2)):
        assert isinstance(packed, fl.Stream)
        assert sorted(row["input_ids"][0] - 1 for row in flat(run(packed))) == sorted(ids_of(data))


def test_what_plans_over_the_records_must_come_first(drawn):
    data = drawn(TEN).shuffle()
    later = [lambda: data.filter(bool), lambda: data.cache(version="1"), lambda: data.flat_map(list), data.balance]
    for call in (*later, data.count_tokens):
        with pytest.raises(ValueError, match=r"cannot come after (sample|balance)\(\), whose epochs hold different"):
            call()
    with pytest.raises(ValueError, match="before repeat"):
        TEN.repeat(2).balance()
    with pytest.raises(ValueError, match="not clear which record each weight is for"):
        TEN.shuffle().sample([1] * 10)


def test_a_skipped_record_is_never_drawn(tmp_path):
    data = jsonl(tmp_path, ["{", {"id": 1, "label": 1}, {"id": 2, "label": 2}]).skip_errors()
    assert set(planned(data.balance(size=30))) == set(planned(data.sample("label", 30))) == {1, 2}


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1, 1], r"weights\[1\] is -1.0"),
        ([1, 1, np.nan], r"weights\[2\] is nan"),
        ([np.inf, 1, 1], r"weights\[0\] is inf"),
        ([0, 0, 0], "At least one weight must be above 0"),
        ([1, 1], "2 weights for 3 records"),
    ],
)
def test_bad_weights_are_refused_at_once(weights, message):
    with pytest.raises(ValueError, match=message):
        fl.sequence(range(3)).sample(weights)


@pytest.mark.parametrize(
    ("weights", "message"), [([1, -2], "line 2: field 'w' is -2.0"), ([0, 0], "'w' is 0 in every record")]
)
def test_bad_weights_in_a_field_are_refused_before_the_first_batch(tmp_path, weights, message):
    data = jsonl(tmp_path, [{"w": weight} for weight in weights]).sample("w", size=4)
    with pytest.raises(fl.DataError, match=message):
        len(data)


def test_empty_data_cannot_be_balanced():
    with pytest.raises(fl.DataError, match="no records"):
        len(TEN[:0].balance(size=4))


def test_a_state_fits_only_the_same_weights_and_labels():
    def choices():
        by_label = [TEN.balance(), TEN.balance(size=8), TEN.balance(seed=1), labelled("aaaaabbbbc").balance()]
        return [*by_label, TEN.shuffle().balance(), TEN.sample([1] * 10), TEN.sample([2] + [1] * 9), TEN.sample("id")]

    datasets = choices()
    fits = [[resumes(data, state) for data in datasets] for state in map(state_of, choices())]
    assert fits == np.eye(8, dtype=bool).tolist()


def test_a_long_list_is_split_and_balanced_with_no_image_and_its_tables_are_mapped(tmp_path, monkeypatch):
    labels = np.arange(20_000) ** 2 % 97
    (tmp_path / "list.txt").write_text("".join(f"missing/{n}.jpg {label}\n" for n, label in enumerate(labels)))
    monkeypatch.setattr("feedline._sources.listing.stamp", None)  # Not even a stat.

    def parts():
        images = fl.file_list(tmp_path / "list.txt").map(Decode(8, crop="random")).skip_errors()
        train, val = images.split(0.1, stratify="label")
        return train.balance("label"), val, images.sample(labels), images.take(np.arange(20_000))

    orders = [planned(part) for part in parts()]
    train, val, *_ = orders
    assert np.ptp([*Counter(labels[train].tolist()).values()]) <= 1
    assert (abs(np.bincount(labels[val]) - np.bincount(labels) / 10) < 1).all()
    assert not set(train) & set(val)

    monkeypatch.setattr("feedline._storage.array_file.ArrayWriter.append", None)  # Another rank builds nothing.
    for part, order in zip(parts(), orders, strict=True):
        assert len(part) == len(order)
        assert len(sent := pickle.dumps(part)) < 10_000
        assert np.array_equal(planned(pickle.loads(sent)), order)


@pytest.mark.slow
def test_worker_processes_resolve_a_balanced_source_of_a_mix(tmp_path):
    source = jsonl(tmp_path, range(17_000)).map(lambda n: {"id": n, "label": n % 1000 == 0}).balance(size=64)
    data = fl.mix({"a": source}, size=64).batch(16)
    steps = run(data, workers=1, executor="process")
    assert steps == run(data)
    assert [sum(row["label"] for row in step) for step in steps] == [8] * 4
