"""A windowed dataset and a stream on S3: the bytes that nodes fetch, the cost of latency, and the cost of more data.

    python benchmarks/remote.py

The server is moto's on loopback, behind the tests' counting proxy. A node is a fresh process with an empty cache.
The dataset has a published index, and the stream has none. The tokenizer is GPT-2's, from the Hugging Face Hub.
"""

import argparse
import json
import multiprocessing
import os
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any, NamedTuple

import psutil

import feedline as fl

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.remote.servers import S3, Proxy, s3_server

KINDS = ("Dataset", "Stream")
FILES, RECORDS_IN_A_FILE, STEP, WINDOW = 64, 128, 256, 2
LATENCY, CACHE_BYTES, DEADLINE = 0.05, 6_000_000, 600


@dataclass(frozen=True)
class Corpus:
    """JSONL files of about 70 kB. They are small, so that windows turn over often and each request counts."""

    folder: Path
    url: str
    index: str
    files: int
    size: int

    @classmethod
    def write(cls, s3: S3, folder: Path, files: int, records: int) -> "Corpus":
        words, draw = " ".join(topics.values()).split(), random.Random(0)
        folder.mkdir()
        for file in range(files):
            numbers = range(file * records, (file + 1) * records)
            starts = (draw.randrange(len(words)) for _ in numbers)
            texts = (" ".join(words[start : start + draw.randint(40, 120)]) for start in starts)
            rows = (json.dumps({"id": n, "text": text}) + "\n" for n, text in zip(numbers, texts, strict=True))
            (folder / f"{file:05}.jsonl").write_text("".join(rows))
        url, index = s3.upload(folder), f"{s3.upload()}/index"
        fl.write_index(fl.jsonl(url, storage_options=s3.options()), index)
        return cls(folder, url, index, files, sum(path.stat().st_size for path in folder.iterdir()))

    @property
    def steps(self) -> int:
        return self.files * RECORDS_IN_A_FILE // STEP


@dataclass(frozen=True)
class Reading:
    """What one node does. With no `options` it reads the local copy."""

    kind: str
    corpus: Corpus
    lanes: int
    options: dict | None = None
    shard: tuple[int, int] = (0, 1)
    workers: int | None = None
    tokenizer: Any = None
    state: dict | None = None
    batches: int | None = None

    def loader(self) -> fl.Loader:
        if self.options:
            index = self.corpus.index if self.kind == "Dataset" else None
            data = fl.jsonl(self.corpus.url, index=index, storage_options=self.options)
        else:
            data = fl.jsonl(self.corpus.folder)
        data = data.shuffle(0, WINDOW, self.lanes)
        data = data.stream() if self.kind == "Stream" else data
        if self.tokenizer:
            data = data.map(fl.Tokenize(self.tokenizer)).batch(STEP, collate=fl.Pad(0))
        else:
            data = data.select("id").batch(STEP)
        return fl.Loader(data, shard=self.shard, steps=self.corpus.steps, workers=self.workers)


class Result(NamedTuple):
    ids: list[list[int]]
    times: list[float]
    """When each batch came, from before the files were listed."""
    listing: float
    state: dict
    memory: int = 0
    disk: int = 0


def read(reading: Reading) -> Result:
    ids, times, start = [], [], time.perf_counter()
    with reading.loader() as loader:
        listing = time.perf_counter() - start
        if reading.state:
            loader.load_state_dict(reading.state)
        for batch in islice(loader, reading.batches):
            times.append(time.perf_counter() - start)
            ids.append([int(n) for n in batch["id"]])
        return Result(ids, times, listing, loader.state_dict())


def be_a_node(reading: Reading, environment: dict[str, str], pipe: Any) -> None:
    os.environ.update(environment)
    pipe.send(read(reading))


def on_a_node(reading: Reading, cache_bytes: int | None = None) -> Result:
    """With `cache_bytes`, it also samples the block cache's size and the memory of the node's processes."""
    context, memory, disk = multiprocessing.get_context("spawn"), 0, 0
    ours, theirs = context.Pipe()
    with tempfile.TemporaryDirectory() as folder:
        environment = {"FEEDLINE_CACHE": folder, "FEEDLINE_CACHE_SIZE": str(cache_bytes or "")}
        process = context.Process(target=be_a_node, args=(reading, environment, theirs))
        process.start()
        theirs.close()
        try:
            deadline, node = time.monotonic() + DEADLINE, psutil.Process(process.pid)
            while not ours.poll(0.1):
                if time.monotonic() > deadline:
                    raise SystemExit("A node did not finish.")
                with suppress(psutil.Error, FileNotFoundError):
                    if cache_bytes:
                        memory = max(memory, sum(p.memory_full_info().pss for p in (node, *node.children(True))))
                        disk = max(disk, sum(entry.stat().st_size for entry in os.scandir(f"{folder}/blocks")))
            return ours.recv()._replace(memory=memory, disk=disk)
        finally:
            process.join(10)
            process.kill()


def require_same(found: list[list[int]], expected: list[list[int]]) -> None:
    if found != expected:
        raise SystemExit("The steps differ from those of one process on the local copy.")


def fetching(s3: S3, corpus: Callable[[int], Corpus], rounds: int) -> None:
    large = corpus(10 * FILES)
    for kind in KINDS:
        expected = read(local := Reading(kind, large, lanes=64, workers=0)).ids
        for nodes in (8, 12):
            with Proxy(s3.endpoint) as proxy, ThreadPoolExecutor(2) as pool:
                remote = replace(local, options=s3.options(proxy), workers=1)
                results = list(pool.map(on_a_node, [replace(remote, shard=(n, nodes)) for n in range(nodes)]))
            steps = zip(*(result.ids for result in results), strict=True)
            require_same([[n for part in step for n in part] for step in steps], expected)
            print(
                f"{kind}, {nodes} nodes: fetched {proxy.bytes:,} bytes of {large.size:,}, "
                f"{proxy.bytes / large.size:.3f} times the data, in {proxy.requests:,} requests"
            )


def latency(s3: S3, corpus: Callable[..., Corpus], rounds: int) -> None:
    """Tokenising on one worker, which leaves a core for the server. The rate is from the first batch on.

    Files are of 280 kB here. With smaller ones this measures the server, whose CPU time slows the worker beside it.
    """
    from tokenizers import Tokenizer

    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    tokenizer = Tokenizer.from_pretrained("openai-community/gpt2")
    for kind in KINDS:
        local, rates = Reading(kind, corpus(2 * FILES, 512), lanes=8, workers=1, tokenizer=tokenizer, batches=120), []
        for _ in range(rounds):
            with Proxy(s3.endpoint, LATENCY) as proxy:
                results = on_a_node(local), on_a_node(replace(local, options=s3.options(proxy)))
            require_same(results[1].ids, results[0].ids)
            rates.append([STEP * (len(times) - 1) / (times[-1] - times[0]) for _, times, *_ in results])
        near, far = map(statistics.median, zip(*rates, strict=True))
        ratios = [remote / local for local, remote in rates]
        print(
            f"{kind}, {LATENCY * 1000:.0f} ms a request: {far:,.0f} records a second, local {near:,.0f}; "
            f"ratio {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        )


def starting(s3: S3, corpus: Callable[[int], Corpus], rounds: int) -> None:
    for kind in KINDS:
        for data in (corpus(FILES), corpus(10 * FILES)):
            local, late = Reading(kind, data, lanes=8, workers=0), data.steps * 9 // 10
            expected, state = read(local).ids, read(replace(local, batches=late)).state
            for name, step, saved in (("first batch", 0, None), ("resume at 90%", late, state)):
                seconds, listings = [], []
                for _ in range(rounds):
                    with Proxy(s3.endpoint, LATENCY) as proxy:
                        remote = replace(local, options=s3.options(proxy), workers=1, state=saved, batches=1)
                        result = on_a_node(remote)
                    require_same(result.ids, expected[step : step + 1])
                    seconds += result.times
                    listings.append(result.listing)
                print(
                    f"{kind}, {data.files} files, {name}: {statistics.median(seconds):.2f} s "
                    f"({min(seconds):.2f} to {max(seconds):.2f}), of which listing {statistics.median(listings):.2f}; "
                    f"{proxy.bytes:,} bytes in {proxy.requests} requests"
                )


def bounds(s3: S3, corpus: Callable[[int], Corpus], rounds: int) -> None:
    for kind in KINDS:
        for data in (corpus(FILES), corpus(10 * FILES)):
            with Proxy(s3.endpoint) as proxy:
                result = on_a_node(Reading(kind, data, 8, s3.options(proxy), workers=1), CACHE_BYTES)
            print(
                f"{kind}, an epoch of {data.size / 1e6:.1f} MB with a cache of {CACHE_BYTES / 1e6:.0f} MB: at most "
                f"{result.disk / 1e6:.1f} MB of disk and {result.memory / 1e6:.0f} MB of memory; "
                f"fetched {proxy.bytes / data.size:.3f} times the data"
            )


def main() -> None:
    parts = {part.__name__: part for part in (fetching, latency, starting, bounds)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, s3_server() as s3:
        os.environ["FEEDLINE_CACHE"] = f"{folder}/cache"

        @cache
        def corpus(files: int, records: int = RECORDS_IN_A_FILE) -> Corpus:
            return Corpus.write(s3, Path(folder, f"{files}-{records}"), files, records)

        for part in [parts[arguments.only]] if arguments.only else parts.values():
            part(s3, corpus, arguments.rounds)


if __name__ == "__main__":
    main()
