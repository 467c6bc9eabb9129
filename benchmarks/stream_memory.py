"""A stream's memory and CPU time, at one size and at ten times that: a mix of many sources, and large blocks.

    python benchmarks/stream_memory.py
    python benchmarks/stream_memory.py --only "mix of" --baseline other/.venv/bin/python

The documents are synthetic, of 2 kB on average. The tokenizer is GPT-2's, from the Hugging Face Hub. Each case runs in
a fresh process with an empty cache folder and two workers, and is watched from outside. `--baseline` names a Python
that has another version of feedline. The columns are peaks:

- Growth: what the training process's own memory grows by, from the moment before the loader is made. This is what
  `max_bytes` limits.
- Own: the memory of all processes that no file backs, with shared pages counted once.
- Resident: the same, with the pages of mapped files, libraries included.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil

MB = 10**6
LANES, BATCH, ROW, WORKERS = 128, 512, 2048, 2
SOURCE_MB, SOURCE_FILES = 32, 4
MIXES = [  # The files, the operations before or after the mix, and the values of max_bytes in MB.
    ("jsonl", "", (None, 512, 128, 32)),
    ("jsonl.zst", "", (None, 256)),
    ("parquet", "", (None, 256)),
    ("jsonl", "packed before", (None, 256)),
    ("jsonl", "packed after", (None, 256)),
    ("jsonl", "buffered before", (None, 1024, 256)),
]


class Case(NamedTuple):
    suffix: str
    megabytes: int
    """Of each file."""
    build: Callable
    """Makes the pipeline from one file."""
    steps: int
    max_bytes: int | None = None


def documents(megabytes: int) -> Iterator[str]:
    """Random words of a Zipf distribution, in documents of log-normal lengths."""
    import numpy as np

    rng = np.random.default_rng(0)
    words = np.array([bytes(rng.integers(97, 123, rng.integers(2, 9), np.uint8)).decode() for _ in range(20_000)])
    text, left = " ".join(words[rng.zipf(1.2, 2_000_000) % len(words)]), megabytes * MB
    while left > 0:
        size = min(int(rng.lognormal(7.1, 1.0)) + 1, 100_000)
        start, left = rng.integers(len(text) - size), left - size
        yield text[start : start + size]


def write(path: Path, megabytes: int) -> None:
    """One block of documents, unless the file is plain text."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    if ".jsonl" in path.suffixes:
        with pa.output_stream(path) as file:  # It compresses by the suffix.
            for text in documents(megabytes):
                file.write(json.dumps({"text": text}).encode() + b"\n")
        return
    table = pa.table({"text": list(documents(megabytes))}).combine_chunks()
    if path.suffix == ".parquet":
        pq.write_table(table, path, row_group_size=len(table))
        return
    options = pa.ipc.IpcWriteOptions(compression="zstd" if ".zstd" in path.suffixes else None)
    with pa.ipc.new_file(path, table.schema, options=options) as writer:
        writer.write_table(table)


def source(path: Path, copies: int):
    """A dataset over links to one file, which feedline takes for different files."""
    import feedline as fl

    folder = Path(tempfile.mkdtemp(dir=os.environ["FEEDLINE_CACHE"], prefix="links"))
    for number in range(copies):
        (folder / f"{number}{''.join(path.suffixes)}").hardlink_to(path)
    return partial({".parquet": fl.parquet, ".arrow": fl.arrow}.get(path.suffix, fl.jsonl), folder)


def mix(sources: int, then: str, path: Path):
    from tokenizers import Tokenizer

    import feedline as fl

    opens = [source(path, SOURCE_FILES) for _ in range(sources)]
    parts = {f"s{n}": each().shuffle(n, window=2, lanes=LANES).stream() for n, each in enumerate(opens)}
    weights = {name: 1 / rank for rank, name in enumerate(parts, 1)}
    if then == "buffered before":
        return fl.mix({name: part.shuffle(buffer=2048) for name, part in parts.items()}, weights).batch(BATCH)
    if not then:
        return fl.mix(parts, weights).batch(BATCH)
    tokenize = fl.Tokenize(Tokenizer.from_pretrained("openai-community/gpt2"))
    if then == "packed after":
        return fl.mix(parts, weights).map(tokenize).pack(ROW).batch(LANES)
    return fl.mix({name: part.map(tokenize).pack(ROW) for name, part in parts.items()}, weights).batch(LANES)


def blocks(is_stream: bool, path: Path):
    data = source(path, 2)().shuffle(window=1)
    return (data.stream() if is_stream else data).batch(BATCH)


def limit(megabytes: int | None) -> str:
    return f"max_bytes {megabytes} MB" if megabytes else "default max_bytes"


def cases() -> dict[str, Case]:
    found, each = {}, SOURCE_MB // SOURCE_FILES
    for (suffix, then, budgets), sources in itertools.product(MIXES, (5, 50)):
        steps = 60 if "packed" in then else 150
        for budget in budgets:
            name = ", ".join(filter(None, [f"mix of {sources} {suffix}", then, limit(budget)]))
            found[name] = Case(suffix, each, partial(mix, sources, then), steps, budget and budget * MB)
    for suffix, size in itertools.product(("parquet", "arrow", "zstd.arrow", "jsonl.zst"), (50, 500)):
        name, steps = f"blocks of {size} MB {suffix}", 2 * size * MB // (2000 * BATCH)
        found[f"{name}, Dataset"] = Case(suffix, size, partial(blocks, False), steps)
        for budget in (None, 32):
            stream = Case(suffix, size, partial(blocks, True), steps, budget and budget * MB)
            found[f"{name}, Stream, {limit(budget)}"] = stream
    return found


def run(case: Case, path: Path) -> None:
    """Prints its own memory before the loader is made, and then the CPU time of all processes, or the refusal."""
    import feedline as fl

    data = case.build(path)
    print(memory_of(os.getpid())[0], flush=True)
    start = time.process_time()
    with fl.Loader(data, workers=WORKERS, steps=case.steps, max_bytes=case.max_bytes) as loader:
        try:
            for step, _ in enumerate(loader, 1):
                if step == case.steps:  # While the workers are still there.
                    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
                    print(f"{sum(sum(process.cpu_times()[:2]) for process in family) - start:.1f}")
        except ValueError as error:
            if "max_bytes" not in str(error):
                raise
            print("Refused:", str(error).splitlines()[0])


def memory_of(pid: int) -> tuple[int, int]:
    """A process's own and resident bytes. Pages that several processes share are divided among them."""
    rows = (line.split() for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()[1:])
    sizes = {name: int(kilobytes) << 10 for name, kilobytes, _ in rows}
    return sizes["Pss_Anon:"] + sizes["Pss_Shmem:"], sizes["Pss:"]


def measure(python: str, name: str, path: Path) -> str:
    with tempfile.TemporaryDirectory(dir=path.parent) as cache:
        command, deadline = [python, __file__, "--run", name, "--folder", path], time.monotonic() + 1800
        with psutil.Popen(
            command, env=os.environ | {"FEEDLINE_CACHE": cache}, stdout=subprocess.PIPE, text=True
        ) as job:
            before, peaks = int(job.stdout.readline()), (0, 0, 0)
            while job.poll() is None:
                if time.monotonic() > deadline:
                    job.kill()
                with suppress(OSError, KeyError, psutil.Error):  # A process has just ended.
                    own, resident = zip(*(memory_of(p.pid) for p in [job, *job.children(recursive=True)]), strict=True)
                    peaks = tuple(map(max, peaks, (own[0] - before, sum(own), sum(resident))))
                time.sleep(0.25)
            return " | ".join([*(f"{peak / MB:,.0f}" for peak in peaks), job.stdout.read().strip() or "Failed"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the cases' names")
    parser.add_argument("--baseline", help="a Python with another version of feedline")
    parser.add_argument("--folder", type=Path, help="where to keep the files between runs")
    parser.add_argument("--run", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.run:
        run(cases()[arguments.run], arguments.folder)
        return

    pythons = {"": sys.executable} | ({" (baseline)": arguments.baseline} if arguments.baseline else {})
    print("| Case | Growth, MB | Own, MB | Resident, MB | CPU s |\n" + "|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for name, case in cases().items():
            if any(part in name for part in arguments.only):
                if not (path := Path(arguments.folder or scratch, f"{case.megabytes}.{case.suffix}")).exists():
                    write(path, case.megabytes)
                for label, python in pythons.items():
                    print(f"| {name}{label} | {measure(python, name, path)} |", flush=True)


if __name__ == "__main__":
    main()
