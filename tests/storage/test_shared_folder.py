"""One cache folder on several nodes, whose locks hold within a node or are absent."""

import os
import re
import shutil
import signal
import time
from contextlib import closing

import pytest

from feedline._storage import block_cache, cache_folder
from tests.storage.nodes import (
    DEADLINE,
    KINDS,
    PREREQUISITES,
    TOKENS,
    Node,
    become,
    pretend_an_hour_has_passed,
    stop_after,
    tokens,
)
from tests.workers.processes import eventually

pytestmark = pytest.mark.slow

# Each node's host name and locks. Containers on two machines may have the same name.
CLUSTERS = {
    "local locks": [("a", "a"), ("b", "b")],
    "local locks and one name": [("a", "a"), ("a", "b")],
    "no locks": [("a", "ENOSYS"), ("b", "ENOLCK")],
    "no locks on one node": [("a", "EOPNOTSUPP"), ("a", "EOPNOTSUPP")],
    "locks on one node": [("a", "global"), ("a", "global")],
}


@pytest.fixture(params=CLUSTERS)
def cluster(request, nodes, tmp_path):
    for node, (host, locks) in zip(nodes, CLUSTERS[request.param], strict=True):
        node.run(become, host, tmp_path, locks)
    return nodes


@pytest.fixture
def two_hosts(nodes, tmp_path):
    for node, host in zip(nodes, "ab", strict=True):
        node.run(become, host, tmp_path, host)
    return nodes


def finished_files(cache):
    unfinished = re.compile(r"\.(lock|partial|pieces)\b|ledger")
    paths = [
        path for path in cache.rglob("*") if path.is_file() and not unfinished.search(str(path.relative_to(cache)))
    ]
    return {path: path.stat().st_ino for path in paths}


# The call of `os` after which the builder stops. `urandom` names a new file, `fsync` ends it, and a block's data
# follows one write to the ledger.
STOPS = [(kind, "pwrite", 2) for kind in KINDS if "blocks" in kind]
STOPS += [(kind, function, 1) for kind in KINDS if "blocks" not in kind for function in ("urandom", "fsync")]


@pytest.mark.parametrize(("kind", "function", "call"), STOPS)
def test_a_stopped_builder_is_taken_over_and_then_replaces_nothing(cluster, kind, function, call, data, tmp_path):
    """On NFS, to replace a file is to crash the nodes that have it mapped."""
    (first, second), cache = cluster, tmp_path / "cache"
    if kind in PREREQUISITES:
        first.run(tokens, PREREQUISITES[kind], data)
    first.run(stop_after, function, call)
    stopped = first.start(tokens, kind, data)
    first.wait_until_stopped()
    pretend_an_hour_has_passed(cache)
    found = second.run(tokens, kind, data)
    published = finished_files(cache)
    first.process.resume()
    assert sorted(found) == TOKENS
    assert stopped.result(DEADLINE) == found == second.run(tokens, kind, data)
    assert published.items() <= finished_files(cache).items()
    assert not [*cache.rglob("*.lock"), *cache.rglob("*.partial"), *cache.rglob("*.pieces")]


def stop_once_the_lock_is_taken_and_nothing_is_found():
    from feedline._cache.cached import Shared

    real = Shared._write

    def stopping(*arguments):
        Shared._write = real
        signal.raise_signal(signal.SIGSTOP)
        return real(*arguments)

    Shared._write = stopping


def test_a_late_builder_of_shared_records_keeps_those_that_are_in_use(two_hosts, data, tmp_path):
    first, second = two_hosts
    first.run(stop_once_the_lock_is_taken_and_nothing_is_found)
    late = first.start(tokens, "shared", data)
    first.wait_until_stopped()
    pretend_an_hour_has_passed(tmp_path / "cache")
    found = second.run(tokens, "shared", data)
    first.process.resume()
    assert late.result(DEADLINE) == found


def test_nodes_that_start_together_agree(cluster, data):
    for kind in KINDS:
        first, second = (each.result(DEADLINE) for each in [node.start(tokens, kind, data) for node in cluster])
        assert first == second
        assert sorted(first) == TOKENS


def block(number, size=1000, stops_before=None):
    def fill(sink):
        for half in range(2):
            if half == stops_before:
                signal.raise_signal(signal.SIGSTOP)
            sink.write(bytes([number]) * (size // 2))

    with block_cache.entry((number,), fill) as entry:
        return entry.read(0, size)


def test_a_second_writer_of_a_block_leaves_no_zeros_in_the_first(cluster, tmp_path):
    first, second = cluster
    halfway = first.start(block, 7, 1000, 1)
    first.wait_until_stopped()
    pretend_an_hour_has_passed(tmp_path / "cache")
    starting = second.start(block, 7, 1000, 0)
    second.wait_until_stopped()
    pretend_an_hour_has_passed(tmp_path / "cache")
    for node, result in ((first, halfway), (second, starting)):
        node.process.resume()
        assert result.result(DEADLINE) == node.run(block, 7) == bytes([7]) * 1000


def fill_past_the_quota():
    os.environ["FEEDLINE_CACHE_SIZE"] = "10kB"
    for number in range(10, 60):
        block(number)


def test_a_node_evicts_only_its_own_blocks(two_hosts, tmp_path):
    first, second = two_hosts
    first.run(block, 1)
    [kept] = finished_files(tmp_path / "cache")
    second.run(fill_past_the_quota)
    assert kept.exists()
    assert 5000 < sum(path.stat().st_size for path in finished_files(tmp_path / "cache") if path != kept) <= 10_000


def test_two_processes_keep_to_one_quota_without_flock(nodes, tmp_path):
    for node in nodes:
        node.run(become, "a", tmp_path, "ENOSYS")
    for each in [node.start(fill_past_the_quota) for node in nodes]:
        each.result(DEADLINE)
    [ledger] = tmp_path.rglob("ledger")
    held = sum(path.stat().st_size for path in finished_files(tmp_path / "cache"))
    assert 5000 < held <= int.from_bytes(ledger.read_bytes(), "little") <= 10_000


def default_quota_of_a_terabyte():
    real, shutil.disk_usage = shutil.disk_usage, lambda path: real(path)._replace(free=10**12)
    try:
        return block_cache.capacity()
    finally:
        shutil.disk_usage = real


def test_nodes_divide_the_disk_and_clear_out_the_blocks_of_nodes_long_gone(two_hosts, tmp_path):
    for number in range(9):
        (tmp_path / f"cache/blocks/host-{number}").mkdir(parents=True)
    assert two_hosts[0].run(default_quota_of_a_terabyte) == 10**12 // 2 // 10
    os.utime(tmp_path / "cache/blocks/host-0", (0, 0))
    two_hosts[0].run(block, 1)
    assert {path.name[-1] for path in (tmp_path / "cache/blocks").iterdir()} == {*"12345678a"}


def test_a_build_removes_no_old_index_that_another_node_may_have_mapped(two_hosts, data, tmp_path):
    two_hosts[0].run(tokens, "indexes", data)
    [index] = finished_files(tmp_path / "cache")
    os.utime(index, (0, 0))
    two_hosts[1].run(tokens, "gzip blocks", data)
    assert index.exists()


def chunks_made(folder, waits_in=None):
    from feedline._storage.chunked_build import ChunkedBuild

    made = []

    def start(number):
        made.append(number)
        if number == waits_in:
            (folder.parent / "waiting").touch()
            eventually((folder.parent / "go").exists, DEADLINE)
        return lambda: [b"chunk"]

    ChunkedBuild(folder, 6, ".bin").build(start, at_once=1, task="counting")
    return made


@pytest.mark.parametrize("name", ["local locks", "no locks"])
def test_nodes_share_the_work_though_flock_does_not_reach_across(nodes, name, tmp_path):
    for node, (host, locks) in zip(nodes, CLUSTERS[name], strict=True):
        node.run(become, host, tmp_path, locks)
    slow = nodes[0].start(chunks_made, tmp_path / "chunks", 1)
    eventually((tmp_path / "waiting").exists)
    pretend_an_hour_has_passed(tmp_path)
    eventually(lambda: time.time() - (tmp_path / "chunks/000001.lock").stat().st_mtime < 60)  # It shows that it lives.
    quick = nodes[1].start(chunks_made, tmp_path / "chunks")
    eventually((tmp_path / "chunks/000005.bin").exists)
    (tmp_path / "go").touch()
    assert (slow.result(DEADLINE), quick.result(DEADLINE)) == ([0, 1], [2, 3, 4, 5])


def test_the_log_names_the_rank_that_is_taken_over(data, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("FEEDLINE_CACHE", str(tmp_path / "cache"))
    with monkeypatch.context() as patch:
        patch.setenv("RANK", "3")
        node = Node()
    with closing(node):
        node.run(stop_after, "fsync")
        node.start(tokens, "caches", data)
        node.wait_until_stopped()
        pretend_an_hour_has_passed(tmp_path / "cache")
        assert tokens("caches", data) == TOKENS
    assert f"from rank 3 (process {node.process.pid}) on {os.uname().nodename}, which has not responded" in caplog.text


def test_a_file_system_is_shared_unless_its_type_is_known_to_be_local(tmp_path, monkeypatch):
    mounts = ["/ overlay", "/home nfs4", "/home/me/my\\040disk xfs", "/data ext4", "/data lustre", "/new fuse.unheard"]
    (tmp_path / "mounts").write_text("".join(f"device {mount} rw 0 0\n" for mount in mounts))
    monkeypatch.setattr(cache_folder, "_MOUNTS", tmp_path / "mounts")
    (tmp_path / "link").symlink_to("/new/cache")
    folders = ["/home/me/.cache", "/data/cache", "link", "/home/me/my disk/cache", "/homely"]
    assert [cache_folder.is_shared(tmp_path / folder) for folder in folders] == [True, True, True, False, False]
