"""Processes that act as the nodes of a cluster: each has its own host name, and locks that the others do not see."""

import errno
import fcntl
import gzip
import json
import multiprocessing
import os
import signal
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.parquet as pq

import feedline as fl
from tests.workers.processes import eventually

DEADLINE = 60
RECORDS = [{"input_ids": [number] * (1 + number % 3)} for number in range(40)]
TOKENS = [token for record in RECORDS for token in record["input_ids"]]

_flock, _uname = fcntl.flock, os.uname()


class Node:
    """One process, which many tests use in turn."""

    def __init__(self):
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self.process = psutil.Process(self.run(os.getpid))

    def start(self, function, *arguments):
        return self._pool.submit(function, *arguments)

    def run(self, function, *arguments):
        return self.start(function, *arguments).result(DEADLINE)

    def wait_until_stopped(self):
        eventually(lambda: self.process.status() == psutil.STATUS_STOPPED)

    def close(self):
        with suppress(psutil.NoSuchProcess):
            self.process.kill()
        self._pool.shutdown()


def become(host, folder, locks):
    """`folder` acts as NFS. `locks` is "global", the name of an errno, or else the node that `flock` holds within."""
    from feedline._storage import cache_folder, memory_cache

    memory_cache.memory_cache.clear()
    os.environ["FEEDLINE_CACHE"] = str(folder / "cache")
    os.environ.pop("FEEDLINE_CACHE_SIZE", None)
    os.uname = lambda: os.uname_result((_uname[0], host, *_uname[2:]))
    (mounts := folder / f"mounts-{os.getpid()}").write_text(f"sda / ext4 rw 0 0\nserver:/ {folder} nfs4 rw 0 0\n")
    cache_folder._MOUNTS = mounts
    stand_ins = {}

    def absent(descriptor, operation):
        raise OSError(code := getattr(errno, locks), os.strerror(code))

    def local(descriptor, operation):
        if operation == fcntl.LOCK_UN:
            stand_ins.pop(descriptor).close()
            return
        file = os.fdopen(os.open(folder / f"flock-{locks}-{os.fstat(descriptor).st_ino}", os.O_CREAT))
        try:
            _flock(file, operation)
        except OSError:
            file.close()
            raise
        stand_ins[descriptor] = file

    fcntl.flock = _flock if locks == "global" else absent if hasattr(errno, locks) else local


def stop_after(function, call=1):
    """Stops this process once, as SIGSTOP would, when that call of a function of `os` has returned."""
    real, calls = getattr(os, function), iter(range(1, call + 1))

    def stopping(*arguments):
        result = real(*arguments)
        if next(calls, None) == call:
            setattr(os, function, real)
            signal.raise_signal(signal.SIGSTOP)
        return result

    setattr(os, function, stopping)


def pretend_an_hour_has_passed(cache):
    for path in (*cache.rglob("*.lock"), *cache.rglob("*.partial")):
        os.utime(path, (time.time() - 3600,) * 2)


def write_data(folder):
    (folder / "files").mkdir(parents=True)
    text = "".join(f"{json.dumps(record)}\n" for record in RECORDS).encode()
    (folder / "a.jsonl").write_bytes(text)
    (folder / "a.jsonl.gz").write_bytes(gzip.compress(text))
    pq.write_table(pa.Table.from_pylist(RECORDS), folder / "a.parquet", row_group_size=20)
    for number, token in enumerate(TOKENS):
        (folder / f"files/{number:03}").write_bytes(bytes([token]))
    return folder


def in_this_process_order():
    """As a function that walks a folder, it gives another order on another node."""
    return sorted(RECORDS, key=lambda record: hash((os.getpid(), *record["input_ids"])))


KINDS = {
    "gzip blocks": lambda data: fl.jsonl(data / "a.jsonl.gz"),
    "parquet blocks": lambda data: fl.parquet(data / "a.parquet"),
    "listings": lambda data: fl.files(data / "files"),
    "indexes": lambda data: fl.jsonl(data / "a.jsonl"),
    "caches": lambda data: fl.sequence(RECORDS).cache(version="1"),
    "passes": lambda data: fl.jsonl(data / "a.jsonl").pack(len(TOKENS)),
    "plans": lambda data: fl.sequence(RECORDS).cache(version="1").pack(len(TOKENS), "whole"),
    "shared": lambda data: fl.shared(in_this_process_order, "records"),
}
PREREQUISITES = {"plans": "caches", "passes": "indexes"}
"""What a kind's pipeline stores before it gets to that kind."""


def tokens(kind, data):
    """The tokens that come through this kind of stored item. Sorted, they must be `TOKENS`."""
    records = KINDS[kind](Path(data))
    return [int(token) for record in records for token in (record["data"] if "data" in record else record["input_ids"])]
