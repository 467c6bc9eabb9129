import itertools
import pickle

import numpy as np
import pytest

import feedline as fl
from tests.contract.pipelines import Squares, add_noise, numbered
from tests.jobs import flat, run


def epochs_of(data, count):
    return run(data.batch(len(data)), epochs=count)


def test_a_shuffle_is_new_each_epoch_and_shared_with_no_other_seed():
    orders = [tuple(order) for seed in range(3) for order in epochs_of(fl.sequence(range(30)).shuffle(seed), 3)]
    assert len(set(orders)) == 9


def test_methods_leave_their_dataset_as_it_was():
    data = fl.sequence(range(5))
    data.shuffle().map(str).repeat(2).batch(2)
    assert list(data) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("part", [np.s_[2:9], np.s_[::3], np.s_[::-2], np.s_[-4:], np.s_[5:2], np.s_[:99]])
def test_slices_are_those_of_a_list(part):
    data = fl.sequence(range(12)).shuffle()
    assert list(data[part]) == list(data)[part]
    assert list(data[part][1:]) == list(data)[part][1:]


def test_two_slices_of_a_shuffle_stay_apart_in_every_epoch():
    data = fl.sequence(range(40)).shuffle()
    train = epochs_of(data[:30], 3)
    assert all(sorted(order) == sorted(set(range(40)) - set(data[30:])) for order in train)
    assert len({tuple(order) for order in train}) == 3


def test_indexes_count_from_either_end():
    data = fl.sequence(range(5))
    assert (data[-1], data[np.int64(2)]) == (4, 2)
    for index in (5, -6):
        with pytest.raises(IndexError, match="length 5"):
            data[index]


def test_each_repeat_has_its_own_order_and_draws():
    records = flat(epochs_of(numbered(20).shuffle().random_map(add_noise).repeat(2), 2))
    passes = [[record["id"] for record in records[start : start + 20]] for start in range(0, 80, 20)]
    assert all(sorted(ids) == list(range(20)) for ids in passes)
    assert len({tuple(ids) for ids in passes}) == 4
    assert len({record["noise"] for record in records}) == 80


def test_an_endless_repeat_goes_through_the_epochs():
    data = fl.sequence(range(7)).shuffle()
    assert list(itertools.islice(data.repeat(), 21)) == list(data.repeat()[:21]) == flat(epochs_of(data, 3))
    with pytest.raises(TypeError, match="endless"):
        len(data.repeat())


def test_repeated_batches_keep_each_short_last_step():
    data = fl.sequence(range(7)).shuffle().batch(3)
    assert run(data.repeat(2), epochs=2) == run(data, epochs=4)
    assert [batch.tolist() for batch in itertools.islice(data.repeat(), 9)] == run(data, epochs=3)


def test_batches_can_be_sliced_and_mapped():
    data = fl.sequence(range(10)).batch(4)
    assert [batch.tolist() for batch in data[1:]] == [[4, 5, 6, 7], [8, 9]]
    assert list(data.map(sum)) == [6, 22, 17]


def test_draws_follow_the_record_and_not_its_place_or_other_operations():
    def noise(data):
        return {record["id"]: record["noise"] for record in data}

    plain = noise(numbered(9).random_map(add_noise))
    assert noise(numbered(9).shuffle(seed=0).map(dict).random_map(add_noise)) == plain
    assert not set(noise(numbered(9).random_map(add_noise).shuffle(seed=1)).values()) & set(plain.values())
    assert not set(noise(numbered(9).random_map(add_noise).random_map(add_noise)).values()) & set(plain.values())


def test_a_function_that_changes_its_record_leaves_the_source_alone():
    def spoil(record):
        record["tokens"].append(1)
        record["pixels"] += 1
        return record

    first, second = epochs_of(fl.sequence([{"tokens": [0], "pixels": np.zeros(1)}]).map(spoil), 2)
    assert first == second == [{"tokens": [0, 1], "pixels": [1.0]}]


def test_rename_and_select():
    data = fl.sequence([{"a": 1, "b": 2, "c": 3}])
    assert data.rename(a="b", b="a")[0] == {"b": 1, "a": 2, "c": 3}
    assert data.rename(a="c")[0] == {"c": 1, "b": 2}
    assert data.select("c", "a")[0] == {"c": 3, "a": 1}
    for wrong in (data.rename(z="y"), data.select("z")):
        with pytest.raises(fl.DataError, match=r"(?s)record 0.*no field 'z'.*\['a', 'b', 'c'\]"):
            wrong[0]


def test_an_exception_keeps_its_type_and_names_its_record():
    with pytest.raises(ZeroDivisionError, match="record 7"):
        list(fl.sequence(range(10)).shuffle().map(lambda number: 1 // (number - 7)))


def test_a_source_that_fails_on_a_batch_is_narrowed_to_the_record():
    class Faulty(Squares):
        def read(self, ids):
            return [{}["gone"] if number == 5 else number for number in ids]

    with pytest.raises(KeyError, match="record 5"):
        list(fl.Dataset(Faulty(9)))


def test_a_source_that_loses_records_is_refused():
    class Lossy(Squares):
        def read(self, ids):
            return ids[1:]

    with pytest.raises(fl.DataError, match="8 records for 9"):
        list(fl.Dataset(Lossy(9)))


def test_a_dataset_pickles():
    data = numbered(9).shuffle().random_map(add_noise).select("noise")
    assert list(pickle.loads(pickle.dumps(data))) == list(data)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda data: data.batch(0), "at least 1"),
        (lambda data: data.batch(2.0), "whole number"),
        (lambda data: data.batch(), "either size"),
        (lambda data: data.batch(2, per_shard=2), "either size"),
        (lambda data: data.batch(2, last="wrap"), '"keep", "drop" or "pad"'),
        (lambda data: data.batch(2).shuffle(), "before batch"),
        (lambda data: data.batch(2).batch(2), "already batched"),
        (lambda data: data.repeat().shuffle(), "before repeat"),
        (lambda data: data.map(3), "takes a function"),
        (lambda data: data.select(["a"]), "names of fields"),
        (lambda data: fl.sequence(iter(data)), "takes a list"),
        (lambda data: fl.Dataset([1]), "feedline.sequence"),
        (lambda data: fl.Loader(data), r"\.batch\(size\)"),
    ],
)
def test_misuse_is_refused_with_the_remedy(misuse, message):
    with pytest.raises((TypeError, ValueError), match=message):
        misuse(fl.sequence(range(5)))


def test_a_batched_map_gets_lists_and_must_return_as_many():
    assert list(fl.sequence(range(5)).map(lambda numbers: [len(numbers)] * len(numbers), batched=True)) == [5] * 5
    with pytest.raises(TypeError, match="gave 0 records for 1"):
        list(fl.sequence(range(5)).map(lambda numbers: numbers[1:], batched=True))
    with pytest.raises(ZeroDivisionError, match="record 3"):
        list(fl.sequence(range(5)).map(lambda numbers: [1 / (n - 3) for n in numbers], batched=True))


def test_a_batched_map_that_draws_does_not_depend_on_its_batch():
    data = fl.sequence(range(12)).map(lambda numbers: np.random.rand(len(numbers)), batched=True).batch(12)
    assert run(data, shards=3) == run(data)
    assert len(set(data[0])) == 12


@pytest.mark.parametrize("kind", [lambda data: data, lambda data: data.stream(1)])
def test_a_function_is_held_to_the_fields_that_it_declares(kind):
    data = kind(fl.sequence([{"a": 1, "b": [2]}]))
    assert list(data.map(lambda r: {"c": r["a"]}, writes=["c", "d"])) == [{"a": 1, "b": [2], "c": 1}]
    assert list(data.map(lambda rs: [{**r, "a": 5} for r in rs], batched=True, writes="a")) == [{"a": 5, "b": [2]}]
    for function in (lambda r: {"a": 0, "b": [3]}, lambda r: r.update(b=0) or r):
        with pytest.raises(fl.DataError, match="sets field 'b', which is not in its writes="):
            list(data.map(function, writes="a"))
    with pytest.raises(fl.DataError, match="returns a dict, not a int"):
        list(data.map(len, writes="a"))
    with pytest.raises(TypeError, match="names of fields"):
        data.map(len, writes=[])


def test_an_array_as_an_index_is_told_of_take():
    with pytest.raises(TypeError, match=r"take\(ids\)"):
        fl.sequence(range(3))[np.array([0, 1])]
