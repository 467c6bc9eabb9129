import multiprocessing
import os
import signal
from functools import partial

import numpy as np
import pytest

from feedline._storage.build_together import build_together
from feedline._storage.chunked_build import ChunkedBuild

DEADLINE = 60
COUNT = 12
spawn = multiprocessing.get_context("spawn")


def build(folder, before=lambda number: None):
    """The numbers of the pieces that this call made."""
    made = []

    def finish(number):
        before(number)
        made.append(number)
        return [b"piece ", str(number).encode()]

    pieces = ChunkedBuild(folder, COUNT, ".bin")
    pieces.build(lambda number: partial(finish, number), at_once=2, task="counting")
    assert [pieces.path(number).read_text() for number in range(COUNT)] == [f"piece {n}" for n in range(COUNT)]
    return made


def share(folder, everyone, results):
    meet_once = iter([everyone.wait])
    results.put(build(folder, lambda _: next(meet_once, int)(DEADLINE)))


def die_at_five(folder):
    build(folder, lambda number: number == 5 and os.kill(os.getpid(), signal.SIGKILL))


def join_repeatedly(everyone, results):
    def part(number):
        yield "values", np.arange(number * 10, number * 10 + 10)

    built = []
    for key in range(20):
        everyone.wait(DEADLINE)
        file = build_together("numbers", key, plan=lambda: [partial(part, n) for n in range(COUNT)], task="counting")
        built.append(file.arrays["values"].tolist())
    results.put(built)


def on_three_processes(target, *args):
    everyone, results = spawn.Barrier(3), spawn.Queue()
    processes = [spawn.Process(target=target, args=(*args, everyone, results), daemon=True) for _ in range(3)]
    for process in processes:
        process.start()
    found = [results.get(timeout=DEADLINE) for _ in processes]
    for process in processes:
        process.join(DEADLINE)
    return found


@pytest.mark.slow
def test_processes_share_the_work_and_none_is_done_twice(tmp_path):
    shares = on_three_processes(share, tmp_path)
    assert all(shares)
    assert sorted(number for made in shares for number in made) == list(range(COUNT))


@pytest.mark.slow
def test_a_killed_builder_costs_only_its_unfinished_pieces(tmp_path):
    builder = spawn.Process(target=die_at_five, args=(tmp_path,), daemon=True)
    builder.start()
    builder.join(DEADLINE)
    assert builder.exitcode == -signal.SIGKILL
    assert build(tmp_path) == list(range(5, COUNT))
    assert len(list(tmp_path.iterdir())) == COUNT


def test_an_error_keeps_the_finished_pieces_and_frees_the_others(tmp_path):
    with pytest.raises(ZeroDivisionError):
        build(tmp_path, lambda number: 1 / (number - 3))
    assert build(tmp_path) == list(range(3, COUNT))
    assert build(tmp_path) == []


@pytest.mark.slow
def test_every_process_gets_the_joined_file_though_the_first_removes_the_pieces(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE", str(tmp_path))
    assert on_three_processes(join_repeatedly) == [[list(range(COUNT * 10))] * 20] * 3
    assert not list(tmp_path.glob("numbers/*.pieces"))
