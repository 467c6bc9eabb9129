"""The native kernels against Python. `fuzz/native/run pytest address` runs this under the sanitizers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedline._plan import marks
from feedline._plan.lanes import Windowed
from feedline._plan.order import AsStored, Picks, Repeated, RepeatedEach, Reshuffled, Shuffled
from feedline._plan.packing import CHUNK, fill_rows_in_python
from feedline._plan.permutation import permute, round_keys

native = pytest.importorskip("feedline._plan._packing")


def filled(fill, sizes, room):
    order, rows = np.full((2, len(sizes)), -1)
    fill(np.array(sizes, np.int64), room, order, rows)
    return order.tolist(), rows.tolist()


@pytest.mark.parametrize("fill", [native.fill_rows, fill_rows_in_python])
def test_a_row_starts_with_the_largest_and_ends_on_an_exact_fit(fill):
    assert filled(fill, [2, 5, 3, 7, 4, 7, 1], 10) == ([5, 2, 3, 0, 6, 1, 4], [0, 0, 1, 1, 1, 2, 2])


@given(
    st.integers(0, 300), st.sampled_from([1, 7, 64, 2048, 10**6, 2**62]), st.sampled_from([1, 2, 9]), st.integers(0, 99)
)
def test_rows_are_filled_as_in_python(count, room, share, seed):
    dice = np.random.default_rng(seed)
    sizes = dice.choice(dice.integers(1, -(-room // share), dice.choice([2, 30, 1000]), endpoint=True), count)
    assert filled(native.fill_rows, sizes, room) == filled(fill_rows_in_python, sizes, room)


ORDERS = {
    "shuffled": lambda stored: Shuffled(stored, 3),
    "twice": lambda stored: Shuffled(Shuffled(stored, 3), 4),
    "then repeated": lambda stored: Repeated(Repeated(Shuffled(stored, 3), 2), 3),
    "after repeats": lambda stored: Shuffled(RepeatedEach(stored, 2), 3),
    "windowed": lambda stored: Windowed(stored, 3, 2, 2),
    "a slice": lambda stored: Reshuffled(stored, 3),
}


def summed(lengths, order, epoch):
    found = lengths[order.resolve(Picks.at(np.arange(order.length), epoch)).ids].clip(0)
    before = [0, *found.cumsum(dtype=np.int64).tolist()]
    return [*before[:-1:CHUNK], before[-1]]


@pytest.mark.parametrize("size", [4096, 4097, 8192, 11_111])
@pytest.mark.parametrize("name", ORDERS)
def test_marks_are_the_running_totals_in_the_epochs_order(name, size, monkeypatch):
    lengths, order = np.random.default_rng(0).integers(-1, 999, size, np.int32), ORDERS[name](AsStored(range(size)))
    expected = summed(lengths, order, 2)
    monkeypatch.setattr(marks, "_SCANNED_AT_ONCE", 3000)
    monkeypatch.setattr(marks, "_LOOKED_UP_AT_ONCE", 30 * CHUNK)
    assert marks.first_marks(lengths, order, 2, order.length, int).tolist() == expected
    if size > 4096 and name not in ("windowed", "a slice"):
        monkeypatch.delattr(marks, "first_marks")  # Or it could hide a wrong total from the native code.
    assert marks.all_marks(lengths, order, 2, expected[-1], int).tolist() == expected


def test_marks_are_exact_where_a_chunk_has_more_tokens_than_the_native_sums_hold():
    lengths, order = np.full(5000, 2**31 - 1, np.int32), Shuffled(AsStored(range(5000)), 0)
    expected = summed(lengths, order, 0)
    assert marks.all_marks(lengths, order, 0, expected[-1], int).tolist() == expected


@pytest.mark.parametrize("size", [10**9, 2**32 + 1, native.MOST_RECORDS])
def test_a_record_of_billions_is_added_where_the_shuffle_puts_it(size):
    sums, positions = (
        np.zeros(-(-size // CHUNK), np.uint32),
        np.array([0, size // 3, size - 1]),
    )  # Few pages are touched.
    for record in permute(positions, size, 7).tolist():
        native.add_shuffled(sums, 0, np.array([2**31 - 1], np.int32), record, size, round_keys(7))
    assert sums[positions // CHUNK].tolist() == [2**31 - 1] * 3


def unaligned(count, dtype):
    return np.frombuffer(bytearray(count * np.dtype(dtype).itemsize + 1), dtype, offset=1)


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "wrong",
    [
        {"sizes": np.array([1, 0])},
        {"sizes": np.array([1, -1])},
        {"sizes": np.array([1, 5])},
        {"sizes": np.ones(2)},
        {"sizes": np.ones(2, np.int32)},
        {"sizes": np.ones(2, ">i8")},
        {"sizes": np.ones(4, np.int64)[::2]},
        {"sizes": [1, 1]},
        {"room": -1},
        {"order": np.zeros(1, np.int64)},
        {"order": unaligned(2, np.int64)},
        {"rows": np.zeros(1, np.int64)},
        {"rows": read_only(np.zeros(2, np.int64))},
    ],
)
def test_filling_refuses_wrong_arguments(wrong):
    right = {"sizes": np.array([1, 4]), "room": 4, "order": np.zeros(2, np.int64), "rows": np.zeros(2, np.int64)}
    native.fill_rows(*right.values())
    with pytest.raises((TypeError, ValueError)):
        native.fill_rows(*(right | wrong).values())


@pytest.mark.parametrize(
    "wrong",
    [
        {"sums": np.zeros(1, np.uint32)},
        {"sums": np.zeros(2, np.float32)},
        {"sums": read_only(np.zeros(2, np.uint32))},
        {"offset": 57},
        {"offset": 2**64 - 1},
        {"offset": -1},
        {"lengths": np.ones(11, np.int32)},
        {"lengths": np.ones(10, np.int64)},
        {"lengths": unaligned(10, np.int32)},
        {"first": 2**64 - 1},
        {"size": 0},
        {"size": native.MOST_RECORDS + 1},
        {"keys": [1] * 5},
    ],
)
def test_adding_refuses_wrong_arguments(wrong):
    right = {"sums": np.zeros(2, np.uint32), "offset": 56, "lengths": np.ones(10, np.int32)}
    right |= {"first": 190, "size": 200, "keys": [1] * 6}
    native.add_shuffled(*right.values())
    with pytest.raises((TypeError, ValueError, IndexError)):
        native.add_shuffled(*(right | wrong).values())
