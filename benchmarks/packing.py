"""What planning packed rows costs, at one number of documents and at ten times that.

    python benchmarks/packing.py [--only split] [--split 10_000_000] [--whole 1_000_000]

The documents are a Megatron pair, with log-normal lengths of about 660 tokens and a sparse .bin. Their index takes
20 bytes for each, and feedline's 12. Each case is a fresh process that opens a real Loader. CPU time covers all its
threads and children from after `import feedline`. It uses only the public API, so it runs on any release.
It needs Linux, and 5 GB of disk for 10^8 documents.
"""

import argparse
import json
import os
import resource
import shutil
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import psutil

import feedline as fl

LENGTH, BATCH = 2048, 16
LAST_STEPS = 50
DEADLINE = 3600
AT_ONCE = 1 << 20


def write_documents(prefix: Path, count: int, in_memory: Path) -> None:
    """The .bin is a link to a file in memory. On a disk, reading ahead through its holes would dominate."""

    def runs() -> Iterator[np.ndarray]:
        generator = np.random.default_rng(0)
        for first in range(0, count, AT_ONCE):
            yield 1 + generator.lognormal(6, 1, min(AT_ONCE, count - first)).astype("<i4")

    with prefix.with_suffix(".idx").open("wb") as index:
        index.write(struct.pack("<9sQBQQ", b"MMIDIDX\0\0", 1, 8, count, count + 1))
        index.writelines(runs())
        size = 0
        for lengths in runs():
            ends = size + 2 * lengths.cumsum(dtype="<i8")
            index.write(ends - 2 * lengths)
            size = int(ends[-1])
        index.writelines(np.arange(first, min(first + AT_ONCE, count + 1)) for first in range(0, count + 1, AT_ONCE))
    with in_memory.open("wb") as tokens:
        tokens.truncate(size)
    prefix.with_suffix(".bin").symlink_to(in_memory)


def cpu_seconds() -> float:
    ended = sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return ended + sum(sum(child.cpu_times()[:4]) for child in psutil.Process().children(recursive=True))


@contextmanager
def measured(found: dict[str, float]) -> Iterator[None]:
    """Private memory is sampled. The rest of the resident memory is mapped files, of which a machine has one copy."""
    process, is_over = psutil.Process(), threading.Event()

    def sample() -> None:
        while True:
            memory = process.memory_info()
            found["private"] = max(found.get("private", 0), memory.rss - memory.shared)
            found["resident"] = max(found.get("resident", 0), memory.rss)
            if is_over.wait(0.02):
                return

    (sampler := threading.Thread(target=sample, daemon=True)).start()
    cpu, wall = cpu_seconds(), time.perf_counter()
    yield
    found.update(cpu=cpu_seconds() - cpu, wall=time.perf_counter() - wall)
    is_over.set()
    sampler.join(DEADLINE)


@contextmanager
def loader_at(prefix: str, mode: str, rank: int, step_of: Callable[[int], int]) -> Iterator[fl.Loader]:
    with fl.Loader(fl.megatron(prefix).shuffle().pack(LENGTH, mode).batch(BATCH), shard=(rank, 2)) as loader:
        step = step_of(len(loader))
        loader.load_state_dict({**loader.state_dict(), "step": step, "offset": step * BATCH})
        yield loader


def run_case(case: str, prefix: str, mode: str, rank: int) -> dict[str, float]:
    found: dict[str, float] = {}
    if case == "index":
        with measured(found):
            fl.megatron(prefix).count_tokens()
    elif case == "next":
        with loader_at(prefix, mode, rank, lambda steps: steps - LAST_STEPS) as loader:
            next(batches := iter(loader))
            found["hidden"] = cpu_until_idle()  # Stands for the hours of an epoch's second half.
            with measured(found):  # The loader reads ahead, so a wait may come a few steps early.
                assert sum(1 for _ in batches) == LAST_STEPS - 1
                next(iter(loader))
    else:
        with ExitStack() as stack:
            with measured(found):
                start = loader_at(prefix, mode, rank, lambda steps: steps // 2 * (case == "resume"))
                assert next(iter(stack.enter_context(start)))["input_ids"].shape == (BATCH // 2, LENGTH)
            found["hidden"] = cpu_until_idle()
    return found


def cpu_until_idle() -> float:
    """What the process spends in the background, while nothing waits for it."""
    start = cpu_seconds()
    for _ in range(DEADLINE):
        before = time.process_time()
        time.sleep(0.5)
        if time.process_time() - before < 0.002:
            break
    return cpu_seconds() - start


def report(name: str, case: str, prefix: Path, mode: str, ranks: int = 1) -> None:
    command = [sys.executable, __file__, "--case", case, str(prefix), mode]
    processes = [subprocess.Popen([*command, str(rank)], stdout=subprocess.PIPE) for rank in range(ranks)]
    found = [json.loads(process.communicate(timeout=DEADLINE)[0]) for process in processes]
    cpu = " + ".join(f"{each['cpu']:.2f}" for each in found)
    wall, private, resident = (max(each[key] for each in found) for key in ("wall", "private", "resident"))
    hidden = sum(each.get("hidden", 0) for each in found)
    memory = f"{private / 1e6:.0f} MB private, {resident / 1e6:.0f} MB with mapped files"
    print(f"  {name:<42}{cpu:>13} CPU s in {wall:5.2f} s, {hidden:.2f} in the background; {memory}", flush=True)


def measure(mode: str, count: int) -> None:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory(dir="/dev/shm") as memory:
        os.environ["FEEDLINE_CACHE"] = folder
        prefix, plans = Path(folder, "documents"), Path(folder, "plans")
        write_documents(prefix, count, Path(memory, "tokens"))
        print(f'shuffle().pack({LENGTH}, "{mode}") of {count:,} documents')
        report("indexing the files, once", "index", prefix, mode)
        shutil.rmtree(plans, ignore_errors=True)
        report("first batch, no plan", "first", prefix, mode)
        stored = {
            kind: sum(file.stat().st_size for file in Path(folder, kind).glob("*")) for kind in ("indexes", "plans")
        }
        report("first batch of a second rank or machine", "first", prefix, mode)
        report("resume in mid-epoch", "resume", prefix, mode)
        report(f"last {LAST_STEPS} steps and the next epoch's first", "next", prefix, mode)
        shutil.rmtree(plans, ignore_errors=True)
        report("resume in mid-epoch, no plan", "resume", prefix, mode)
        shutil.rmtree(plans, ignore_errors=True)
        report("first batch, no plan, two ranks at once", "first", prefix, mode, ranks=2)
        print(
            "  bytes on disk for a document:",
            ", ".join(f"{size / count:.3g} in {kind}/" for kind, size in stored.items()),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=["split", "whole"])
    parser.add_argument("--split", type=int, default=10**7, help="the smaller number of documents")
    parser.add_argument("--whole", type=int, default=10**6, help="the smaller number of documents")
    parser.add_argument("--case", nargs=4, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.case:
        case, prefix, mode, rank = arguments.case
        print(json.dumps(run_case(case, prefix, mode, int(rank))))
        return
    for mode in [arguments.only] if arguments.only else ["split", "whole"]:
        for times in (1, 10):
            measure(mode, times * getattr(arguments, mode))


if __name__ == "__main__":
    main()
