import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import feedline as fl
from feedline._storage import block_cache


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE", str(tmp_path))
    monkeypatch.setenv("FEEDLINE_CACHE_SIZE", "10kB")
    return tmp_path / "blocks"


@pytest.fixture
def made():
    return []


@pytest.fixture
def read(made):
    def read(number, size=1000):
        def fill(sink):
            made.append(number)
            sink.write(bytes([number]) * size)

        with block_cache.entry((number,), fill) as entry:
            assert entry.read(0, 2 * size) == bytes([number]) * size
            return entry.path

    return read


def test_threads_make_an_entry_once(read, made):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(read, [1, 2] * 50, timeout=60))
    assert sorted(made) == [1, 2]


def test_what_was_used_longest_ago_goes_first(read, made, folder):
    for number in range(9):
        os.utime(read(number), (number, number))
    for number in (0, 9, 0, 8, 1):
        read(number)
    assert made == [*range(10), 1]
    assert sum(path.stat().st_size for path in folder.iterdir()) <= 10_000


def test_readers_survive_the_removal_of_what_they_read(read):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(read, [number * 7 % 40 for number in range(1000)], timeout=60))


def test_an_entry_that_lost_pages_before_a_restart_is_made_again(read, made):
    with open(path := read(1), "r+b") as file:
        file.write(bytes(100))
    os.utime(path, (0, 0))
    read(1)
    assert made == [1, 1]


def test_a_failed_or_oversized_entry_leaves_nothing(read, folder):
    with pytest.raises(ZeroDivisionError):
        block_cache.entry((1,), lambda sink: sink.write(b"half") / 0)
    with pytest.raises(fl.DataError, match="more than the 10kB"):
        read(1, size=20_000)
    assert [path.name for path in folder.iterdir()] == ["ledger"]


def test_sizes_are_read_with_their_units(monkeypatch):
    for text, size in [("123", 123), ("1.5 GB", 15 * 10**8), ("2TiB", 2 << 40), ("5m", 5 * 10**6)]:
        monkeypatch.setenv("FEEDLINE_CACHE_SIZE", text)
        assert block_cache.capacity() == size
    monkeypatch.setenv("FEEDLINE_CACHE_SIZE", "lots")
    with pytest.raises(fl.DataError, match="'lots', which is not a size"):
        block_cache.capacity()
