"""A cache folder that is deleted, full or another user's; a process's limits; and data files that gain a link."""

import os
import pickle
import resource
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

import feedline as fl
from tests.storage.nodes import KINDS, PREREQUISITES, RECORDS, TOKENS, tokens


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.parametrize("kind", KINDS)
def test_a_build_starts_again_if_the_cache_is_deleted(kind, data, cache, monkeypatch):
    if kind == "passes":
        tokens("indexes", data)
    if kind == "plans":  # Reading the documents first maps them.
        documents = KINDS["caches"](data)
        assert list(documents) == RECORDS
        monkeypatch.setitem(KINDS, kind, lambda _: documents.pack(len(TOKENS), "whole"))
    name, deletions = "pwrite" if "blocks" in kind else "fsync", [cache]
    real = getattr(os, name)

    def deleting(*arguments):
        if deletions:
            shutil.rmtree(deletions.pop())
        return real(*arguments)

    monkeypatch.setattr(os, name, deleting)
    assert sorted(tokens(kind, data)) == TOKENS
    assert not deletions


@pytest.mark.usefixtures("small_chunks")
def test_a_cache_that_is_deleted_while_it_is_read_is_an_error_and_no_bad_record(data, cache, monkeypatch):
    monkeypatch.setattr("feedline._ops.skipping._BACKOFF", ())
    records = KINDS["caches"](data).skip_errors()
    assert records[0] == RECORDS[0]
    shutil.rmtree(cache)
    with pytest.raises(OSError, match=r"(?s)\.arrow was removed while it was in use.*Run the job again"):
        records[-1]


@contextmanager
def limited(what, limit):
    before = resource.getrlimit(what)
    resource.setrlimit(what, (limit, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(what, before)


@pytest.mark.parametrize("kind", KINDS)
def test_a_full_disk_is_an_error_with_a_remedy_and_leaves_nothing_in_the_way(kind, data):
    if kind in PREREQUISITES:
        tokens(PREREQUISITES[kind], data)
    with pytest.raises(OSError, match=r"no room left.*\nFree some"), limited(resource.RLIMIT_FSIZE, 200):
        tokens(kind, data)
    assert sorted(tokens(kind, data)) == TOKENS


def as_user(user, root, kind, data):
    os.environ["FEEDLINE_CACHE"] = str(root)
    os.umask(0o022)
    os.setresgid(5000, 5000, 0)
    os.setresuid(user, user, 0)
    try:
        return sorted(tokens(kind, data))
    finally:
        os.setresuid(0, 0, 0)
        os.setresgid(0, 0, 0)


@pytest.mark.slow
@pytest.mark.skipif(os.getuid() != 0 or not hasattr(os, "setresuid"), reason="needs root, to act as two users")
def test_a_second_user_can_add_to_a_groups_folder_and_is_told_why_not_to_another(nodes, data):
    node = nodes[0]
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        first, second = (shutil.copytree(data, Path(folder, name)) for name in ("first", "second"))
        for path, mode in ((first, 0o755), (second, 0o755), ("group", 0o2770), ("anyone", 0o1777)):
            Path(folder, path).mkdir(exist_ok=True)
            os.chown(Path(folder, path), 0, 5000)
            Path(folder, path).chmod(mode)
        for kind in KINDS:
            node.run(as_user, 0, Path(folder, "imports"), kind, first)  # Python itself may be in root's home.
            for user, own in ((5001, first), (5002, second), (5002, first)):
                assert node.run(as_user, user, Path(folder, "group"), kind, own) == TOKENS
            for user in (5001, 5002):  # What is finished can be read.
                assert node.run(as_user, user, Path(folder, "anyone"), kind, first) == TOKENS
        for kind in ("gzip blocks", "listings", "indexes"):
            with pytest.raises(PermissionError, match=r"permission denied while .*\nSet FEEDLINE_CACHE.*g\+s"):
                node.run(as_user, 5002, Path(folder, "anyone"), kind, second)


@pytest.mark.slow
@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs /proc")
def test_mixes_of_more_sources_than_a_process_may_have_open_files(tmp_path):
    for number in range(60):
        (tmp_path / f"{number}.jsonl").write_text(f'{{"id": {number}}}\n')
    with limited(resource.RLIMIT_NOFILE, len(os.listdir("/proc/self/fd")) + 30):
        plain = {str(number): fl.jsonl(tmp_path / f"{number}.jsonl") for number in range(60)}
        mixes = [fl.mix(plain, size=60), fl.mix({name: data.cache() for name, data in plain.items()}, size=60)]
        assert [sorted(record["id"] for record in mix) for mix in mixes] == [list(range(60))] * 2


@pytest.mark.slow
@pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="needs /proc")
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.usefixtures("small_chunks")
def test_caches_with_more_chunks_than_a_process_may_map(cache, monkeypatch, workers):
    monkeypatch.setattr("feedline._cache.mapped_chunks._most_chunks", lambda: 20)
    monkeypatch.setattr("feedline._cache.mapped_chunks._budget._room", 0)
    records = [[{"input_ids": [part, n], "n": n} for n in range(320)] for part in range(5)]
    caches = {str(part): fl.sequence(each).cache(version="1").shuffle() for part, each in enumerate(records)}
    found, most = [], 0
    for batch in fl.Loader(fl.mix(caches, size=1600).batch(8, collate=fl.Pad(0)), workers=workers, executor="thread"):
        assert batch["input_ids"][:, 1].tolist() == batch["n"].tolist()
        found += batch["input_ids"].tolist()
        if len(found) % 200 == 0:
            lines = Path("/proc/self/maps").read_text().splitlines()
            most = max(most, sum(str(cache) in line and line.endswith(".arrow") for line in lines))
    assert sorted(found) == [record["input_ids"] for each in records for record in each]
    assert len(list(cache.rglob("*.arrow"))) == 100
    assert 0 < most <= 20 + 8 * workers  # A batch in the making keeps its own chunks.


@pytest.mark.parametrize(
    ("kind", "name"), [("indexes", "a.jsonl"), ("gzip blocks", "a.jsonl.gz"), ("parquet blocks", "a.parquet")]
)
def test_a_run_goes_on_after_a_link_or_a_chmod_and_still_notices_an_edit(kind, name, data, tmp_path):
    path = Path(shutil.copy(data / name, tmp_path))
    records = KINDS[kind](tmp_path)
    for_a_worker, key = pickle.dumps(records), records.source.stamp()
    for change in (lambda: os.link(path, tmp_path / "backup"), (tmp_path / "backup").unlink, lambda: path.chmod(0o600)):
        change()
        assert list(records) == RECORDS
        assert records.source.stamp() == key
    assert list(pickle.loads(for_a_worker)) == RECORDS

    KINDS[kind](tmp_path)  # Waits for the file system's clock to tick.
    status = path.stat()
    path.write_bytes(path.read_bytes()[::-1])
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(fl.DataError, match="the file has changed"):
        records[0]
