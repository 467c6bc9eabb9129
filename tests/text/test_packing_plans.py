"""The stored plans of a large corpus: where they lie, when they are made, and what a kill or an exit leaves."""

import json
import multiprocessing
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
import time
from itertools import islice

import numpy as np
import pytest

import feedline as fl
from feedline._cli import cache_verifying, caches
from feedline._indexed import packing, planning_ahead
from feedline._storage import heartbeat
from feedline._storage.array_file import ArrayFile
from feedline._storage.build_once import open_or_build
from feedline._storage.lock import claim
from tests.jobs import flat, run
from tests.tokens import random_documents, records_of, word_tokenizer

DEADLINE = 60
LENGTH = 64


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE", str(tmp_path / "cache"))
    yield tmp_path / "cache"
    finish_planning()


@pytest.fixture
def all_is_large(monkeypatch):
    for module in ("_indexed.packing", "_cache.lengths"):
        monkeypatch.setattr(f"feedline.{module}.LARGE_CORPUS", 1)
    monkeypatch.setattr(packing, "_SPARE_CHUNKS", 1)


def finish_planning():
    planning_ahead.plan_ahead((is_done := threading.Event()).set)
    assert is_done.wait(DEADLINE)


def write_tokens(folder, count):
    """Documents of a few tokens, which end in 1."""
    lengths = np.random.default_rng(0).integers(1, 8, count)
    tokens = (2 + np.arange(lengths.sum()) % 251).astype("u2")
    tokens[lengths.cumsum() - 1] = 1
    tokens.tofile(folder / "tokens.bin")
    return fl.tokens(folder / "tokens.bin", eos=1, dtype="uint16")


def tokens_of(records):
    return [token for record in records for token in np.asarray(record["input_ids"]).tolist() if token]


def plans(folder, about):
    return sorted(path for path in folder.glob("plans/*.arrays") if ArrayFile.open(path).metadata["about"] == about)


@pytest.fixture
def counted(monkeypatch):
    """The epoch of each making of marks, and whether it was in the background."""
    made, real = [], packing.all_marks

    def all_marks(lengths, order, epoch, *rest):
        made.append((epoch, threading.current_thread().name == "feedline-plan"))
        return real(lengths, order, epoch, *rest)

    monkeypatch.setattr(packing, "all_marks", all_marks)
    return made


@pytest.mark.usefixtures("all_is_large")
def test_the_first_rows_do_not_wait_for_the_epochs_marks(tmp_path, counted):
    data, may_plan = write_tokens(tmp_path, 60_000).shuffle(), threading.Event()
    planning_ahead.plan_ahead(lambda: may_plan.wait(DEADLINE))
    try:
        rows = data.pack(LENGTH)
        assert tokens_of(rows[n] for n in range(50)) == tokens_of(data[:1000])[: 50 * LENGTH]
        assert not counted
    finally:
        may_plan.set()
    finish_planning()
    assert counted == [(0, True)]


@pytest.mark.usefixtures("all_is_large")
def test_first_rows_beyond_the_expected_documents_are_found_too():
    documents = [[]] * 1000 + [[5] * 100] * 100
    assert tokens_of([fl.sequence(documents).pack(8)[0]]) == [5] * 8


@pytest.mark.usefixtures("all_is_large")
@pytest.mark.parametrize("is_mixed", [False, True])
def test_each_epochs_marks_are_ready_before_it_and_old_ones_go(tmp_path, cache, counted, is_mixed):
    data, epochs = write_tokens(tmp_path, 300).shuffle(), 6
    rows = data.pack(LENGTH)
    found = []
    packed = fl.mix({"rows": rows}, size=len(rows)) if is_mixed else rows
    with fl.Loader(packed.batch(4, collate=list), workers=0) as loader:
        for _ in range(epochs):
            for batch in loader:
                found += batch
                finish_planning()
    assert tokens_of(found) == tokens_of(flat(run(data.batch(300, collate=list), epochs)))
    assert counted[1:] == [(epoch, True) for epoch in range(1, epochs + 1)]
    assert len(plans(cache, "counting tokens")) == 4


@pytest.mark.usefixtures("all_is_large")
def test_old_marks_stay_where_another_machine_may_have_them_mapped(tmp_path, cache, monkeypatch):
    (tmp_path / "mounts").write_text("device / nfs rw 0 0\n")
    monkeypatch.setattr("feedline._storage.cache_folder._MOUNTS", tmp_path / "mounts")
    run(write_tokens(tmp_path, 50).shuffle().pack(LENGTH).batch(8), epochs=5)
    finish_planning()
    assert len(plans(cache, "counting tokens")) == 6


@pytest.mark.usefixtures("all_is_large")
def test_a_plan_that_fails_in_the_background_is_made_when_it_is_needed(tmp_path, monkeypatch):
    data, real = write_tokens(tmp_path, 300).shuffle(), packing.all_marks

    def all_marks(*arguments):
        if threading.current_thread().name == "feedline-plan":
            raise MemoryError
        return real(*arguments)

    monkeypatch.setattr(packing, "all_marks", all_marks)
    expected = tokens_of(flat(run(data.batch(300, collate=list), 2)))
    assert tokens_of(flat(run(data.pack(LENGTH).batch(8), 2))) == expected


@pytest.mark.usefixtures("all_is_large")
def test_a_second_rank_does_not_go_through_the_lengths(tmp_path, monkeypatch):
    def first_row():
        rows = data.shuffle().pack(LENGTH)
        return len(rows), tokens_of([rows[len(rows) // 3]])

    data = write_tokens(tmp_path, 300)
    expected = first_row()
    monkeypatch.delattr("feedline._cache.lengths.Lengths.runs")
    monkeypatch.delattr(packing, "all_marks")
    assert first_row() == expected


def test_a_stored_digest_of_the_lengths_gives_the_same_state(tmp_path, cache, request):
    def state():
        with fl.Loader(data.map(fl.Tokenize(word_tokenizer(), into="other")).pack(LENGTH).batch(2)) as loader:
            return loader.state_dict()

    data = write_tokens(tmp_path, 300)
    expected = state()
    request.getfixturevalue("all_is_large")
    assert state() == state() == expected
    assert plans(cache, "finding the lengths' digest")


@pytest.fixture
def small_windows(monkeypatch):
    monkeypatch.setattr("feedline._plan.packing.WINDOW", 32)


@pytest.mark.usefixtures("small_windows")
@pytest.mark.parametrize("has_native", [True, False])
def test_a_plan_made_in_parts_has_the_same_rows_and_one_of_release_0_1_0_is_still_used(cache, monkeypatch, has_native):
    def rows():
        return run(fl.sequence([[], *random_documents(300)]).shuffle().pack(16, "whole").batch(64))

    expected, [at_once] = rows(), plans(cache, "packing documents")
    monkeypatch.setattr(packing, "_PART", 64)
    if not has_native:
        monkeypatch.setattr("feedline._plan.packing.native", None)
    assert rows() == expected
    assert plans(cache, "packing documents") == [at_once]
    at_once.unlink()
    assert rows() == expected
    assert len(list(cache.glob("plans/*"))) == 1
    assert not at_once.exists()


PLANNED = {
    "split": lambda data: data.pack(16).batch(64),
    "whole": lambda data: data.pack(16, "whole").batch(64),
    "buckets": lambda data: data.batch_by_tokens(1024),
}


def cached_in(folder):
    return fl.sequence(records_of(random_documents(40))).cache(folder, version="1").shuffle()


@pytest.mark.usefixtures("all_is_large")
@pytest.mark.parametrize("name", PLANNED)
def test_machines_that_share_a_cache_share_its_plans(name, tmp_path, cache, monkeypatch):
    def stored():
        finish_planning()
        return {path: path.stat().st_ino for path in tmp_path.glob("*/plans/*")}

    expected, before = run(data := PLANNED[name](cached_in(tmp_path / "shared"))), stored()
    assert {path.parent.parent.name for path in before} == {"shared"}
    monkeypatch.setenv("FEEDLINE_CACHE", str(tmp_path / "another"))
    assert run(PLANNED[name](cached_in(tmp_path / "shared"))) == run(pickle.loads(pickle.dumps(data))) == expected
    assert stored() == before

    listed = caches.list_entries(tmp_path / "shared").entries
    assert {entry.path for entry in listed if entry.kind == "plans"} == set(map(str, before))
    (damaged := min(before)).write_bytes(b"not a plan")
    assert cache_verifying.verify(tmp_path / "shared", dry_run=False).damaged == [str(damaged)]
    caches.prune(tmp_path / "shared", [], None, everything=True, dry_run=False)
    assert not stored()


def test_a_plan_in_the_cache_folder_serves_a_cache_with_its_own_dir(tmp_path, cache):
    expected = run(PLANNED["whole"](cached_in(tmp_path / "shared")))
    shutil.move(tmp_path / "shared/plans", cache / "plans")  # Where release 0.1.0 put it.
    assert run(PLANNED["whole"](cached_in(tmp_path / "shared"))) == expected
    assert not (tmp_path / "shared/plans").exists()


def test_a_read_only_cache_lends_its_plans_and_gets_no_new_ones(tmp_path, cache, monkeypatch):
    shared, real = tmp_path / "shared", os.access
    expected, before = run(PLANNED["whole"](cached_in(shared))), sorted(shared.rglob("*"))
    # No mode stops root, so this answers as a read-only mount would.
    monkeypatch.setattr(os, "access", lambda path, mode: real(path, mode) and not str(path).startswith(str(shared)))
    assert run(PLANNED["whole"](cached_in(shared))) == expected
    assert not plans(cache, "packing documents")
    assert run(cached_in(shared).pack(17, "whole").batch(64))
    assert len(plans(cache, "packing documents")) == 1
    assert sorted(shared.rglob("*")) == before


def test_a_new_plan_clears_out_unused_ones_and_none_of_a_users_files(tmp_path):
    (folder := tmp_path / "shared/plans").mkdir(parents=True)
    old = [folder / name for name in (f"{'0' * 32}.arrays", f"{'0' * 32}.json", "holiday.txt")]
    for path in old:
        path.touch()
        os.utime(path, (0, 0))
    len(PLANNED["whole"](cached_in(tmp_path / "shared")))
    assert [path.exists() for path in old] == [False, True, True]


def script(text, tmp_path, *arguments):
    start = (
        "import json, os, signal, sys, threading, time\nimport feedline as fl\nfrom feedline._indexed import packing\n"
    )
    start += f"data = fl.tokens({str(tmp_path / 'tokens.bin')!r}, eos=1, dtype='uint16').shuffle()\n"
    command = [sys.executable, "-c", start + text, *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


PACKS_IN_PARTS = """
from feedline._storage import build_together, progress
build_together._THREADS, progress._QUIET_SECONDS, packing._PART = 1, 0, packing.WINDOW
made, real = [], packing.WholePacked._pack_part

def pack_part(self, first):
    made.append(first // packing.WINDOW)
    if sys.argv[1] == "dies" and made[-1] == 2:
        os.kill(os.getpid(), signal.SIGKILL)
    if sys.argv[1] != "dies":  # Each rank holds its first part until the other has one too.
        open(f"{sys.argv[1]}/{os.getpid()}", "w").close()
        deadline = time.monotonic() + 30
        while len(os.listdir(sys.argv[1])) < 2 and time.monotonic() < deadline:
            time.sleep(0.01)
    return real(self, first)

packing.WholePacked._pack_part = pack_part
rows = data.pack(64, "whole")
print(json.dumps([len(rows), [int(token) for n in range(50) for token in rows[n]["input_ids"] if token], made]))
"""


@pytest.mark.slow
def test_ranks_share_what_a_killed_planner_left_undone(tmp_path, cache):
    data = write_tokens(tmp_path, 5 * packing.WINDOW).shuffle()
    killed = script(PACKS_IN_PARTS, tmp_path, "dies")
    assert "Packing documents: 20%." in killed.communicate(timeout=DEADLINE)[1]
    assert killed.returncode == -signal.SIGKILL
    assert [entry.about for entry in caches.list_entries(None).entries if entry.kind == "plans"] == [
        "an unfinished build"
    ]

    (tmp_path / "meeting").mkdir()
    ranks = [script(PACKS_IN_PARTS, tmp_path, str(tmp_path / "meeting")) for _ in range(2)]
    (*first, made), (*second, also_made) = (json.loads(rank.communicate(timeout=DEADLINE)[0]) for rank in ranks)
    assert made
    assert also_made
    assert sorted(made + also_made) == [2, 3, 4]
    assert [path.suffix for path in cache.glob("plans/*")] == [".arrays"]
    rows = data.pack(LENGTH, "whole")
    assert first == second == [len(rows), tokens_of(rows[n] for n in range(50))]


PLANS_FOR_EVER = """
packing.LARGE_CORPUS, has_begun = 1, threading.Event()

def all_marks(*arguments):
    has_begun.set()
    while True:
        arguments[-1]()
        time.sleep(0.001)

packing.all_marks = all_marks
data.pack(4)[0]
assert has_begun.wait(30)
if sys.argv[1] == "interrupted":
    signal.raise_signal(signal.SIGINT)
"""


@pytest.mark.slow
@pytest.mark.parametrize(("how", "status"), [("ends", 0), ("interrupted", -signal.SIGINT)])
def test_an_exit_stops_the_background_and_leaves_no_lock(tmp_path, cache, how, status):
    write_tokens(tmp_path, 300)
    process = script("signal.signal(signal.SIGINT, signal.default_int_handler)" + PLANS_FOR_EVER, tmp_path, how)
    errors = process.communicate(timeout=DEADLINE)[1]
    assert process.returncode == status, errors
    assert not os.listdir(cache / "plans")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.usefixtures("all_is_large")
def test_a_fork_during_planning_plans_ahead_by_itself(tmp_path, cache):
    def child():
        rows[len(rows) - 1]
        finish_planning()

    rows, may_plan = write_tokens(tmp_path, 300).shuffle().pack(LENGTH), threading.Event()
    planning_ahead.plan_ahead(lambda: may_plan.wait(DEADLINE))
    try:
        (process := multiprocessing.get_context("fork").Process(target=child, daemon=True)).start()
        process.join(DEADLINE)
    finally:
        may_plan.set()
    assert process.exitcode == 0
    assert len(plans(cache, "counting tokens")) == 2


@pytest.mark.slow
def test_worker_processes_plan_the_next_epoch_of_a_large_corpus(tmp_path, cache):
    data = write_tokens(tmp_path, packing.LARGE_CORPUS).shuffle()
    with fl.Loader(data.pack(LENGTH).batch(2, collate=list), workers=2, executor="process") as loader:
        assert tokens_of(next(iter(loader))) == tokens_of(data[:128])[:128]
        step = len(loader) - 100
        loader.load_state_dict({**loader.state_dict(), "step": step, "offset": 2 * step})
        next(batches := iter(loader))
        deadline = time.monotonic() + DEADLINE
        while len(plans(cache, "counting tokens")) < 2:
            assert time.monotonic() < deadline
            time.sleep(0.01)
        last = tokens_of(flat(batches))
        following = tokens_of(flat(islice(loader, 2)))
    assert last == tokens_of(data[-len(last) :])[-len(last) :]
    assert following == tokens_of(data.repeat(2)[len(data) : len(data) + 256])[:256]


def test_a_wait_for_the_plan_of_another_process_has_a_heartbeat(cache, monkeypatch):
    """Or a worker would time out there, and an exit could not end the background's wait."""

    def cancel():
        raise InterruptedError

    monkeypatch.setattr("feedline._storage.lock._LONGEST_WAIT", 1)
    (cache / "plans").mkdir(parents=True)
    with claim(lock := cache / "plans" / "a.lock"), heartbeat.listening(cancel), pytest.raises(InterruptedError):
        open_or_build(lambda: None, lambda: None, lock, "counting tokens")
