"""The engine's own cost: images, cached tokens, and packing from a stream against packing from a cache.

    python benchmarks/engine.py path/to/list.txt path/to/text
    python benchmarks/engine.py path/to/list.txt path/to/text --baseline other/.venv/bin/python

The text folder holds gsm8k-*.jsonl (short records) and sotu.jsonl (long ones). Their UTF-8 bytes stand in for tokens,
so that no tokenizer hides the engine. `--baseline` names a Python that has another version of feedline. Every
measurement is the second epoch of a fresh process, and rounds alternate. CPU time includes the workers'.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import deque
from pathlib import Path
from statistics import median

import numpy as np
import psutil

import feedline as fl
from feedline.vision import IMAGENET, Decode

try:
    from feedline._ops.operation import Operation
    from feedline._records.columns import Columns
    from feedline._records.ragged import Ragged
except ImportError:  # 0.1.0, as the baseline.
    from feedline._pipeline.operation import Operation
    from feedline._pipeline.tokens.ragged import Ragged
    from feedline._sources.columns import Columns

ROW, ROWS, CORPUS_BYTES, FILES = 2048, 64, 32 << 20, 64


def as_list(record: dict) -> dict:
    return {"input_ids": list(record["text"].encode())}


def as_array(record: dict) -> dict:
    return {"input_ids": np.frombuffer(record["text"].encode(), np.uint8)}


class AsTokenize(Operation):
    """In the place of `Tokenize`: a built-in operation that turns a chunk's texts into one array of tokens."""

    tag = "AsTokenize"

    def apply(self, records, context) -> Columns:
        texts = [record["text"].encode() for record in records]
        tokens = Ragged.flat(np.frombuffer(b"".join(texts), np.uint8), np.array([len(text) for text in texts]))
        return Columns({"input_ids": tokens}, len(texts))

    _apply = apply  # Its name in 0.1.0.


def images(photos: Path, _: Path) -> fl.Dataset:
    decode = Decode(224, crop="random", flip=True, normalize=IMAGENET)
    return fl.file_list(photos).shuffle().map(decode).repeat(6).batch(64)


def padded(_: Path, folder: Path) -> fl.Dataset:
    return fl.jsonl(folder / "short").map(as_array).cache().shuffle().repeat(12).batch(64, collate=fl.Pad(0))


def packed(corpus: str, tokenize, is_stream: bool):
    def make(_: Path, folder: Path) -> fl.Dataset | fl.Stream:
        files = fl.jsonl(folder / corpus)
        tokens = files.shuffle(window=2).stream().map(tokenize) if is_stream else files.map(tokenize).cache().shuffle()
        return tokens.pack(ROW).batch(ROWS)

    return make


WORK = {"Images": images, "Cached records, padded": padded}
for corpus in ("short", "long"):
    WORK[f"Tokens packed from a cache, {corpus}"] = packed(corpus, as_array, False)
    for name, tokenize in {"built-in": AsTokenize(), "map to arrays": as_array, "map to lists": as_list}.items():
        WORK[f"Tokens packed from a stream, {name}, {corpus}"] = packed(corpus, tokenize, True)


def cpu_seconds() -> float:
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(time.clock_gettime((~process.pid << 3) | 2) for process in family)  # As clock_getcpuclockid.


def measure(name: str, photos: Path, folder: Path) -> tuple[float, float]:
    """Images, records or tokens for a second of CPU time and of wall time."""
    with fl.Loader(WORK[name](photos, folder)) as loader:
        deque(loader, maxlen=0)
        cpu, start, before = cpu_seconds(), time.perf_counter(), loader.stats().records
        deque(loader, maxlen=0)
        count = (loader.stats().records - before) * (ROW if name.startswith("Tokens") else 1)
        return count / (cpu_seconds() - cpu), count / (time.perf_counter() - start)


def write_corpus(texts: list[str], folder: Path) -> None:
    folder.mkdir()
    lines = itertools.cycle([json.dumps({"text": text}) + "\n" for text in texts])
    for number in range(FILES):
        with (folder / f"{number:02}.jsonl").open("w") as file:
            written = 0
            while written < CORPUS_BYTES // FILES:
                written += file.write(next(lines))


def spread(values: list[float], form: str) -> str:
    return f"{median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path, help="a list of `name label` lines")
    parser.add_argument("text", type=Path)
    parser.add_argument("--baseline", help="a Python with another version of feedline")
    parser.add_argument("--only", default="", help="a part of the rows' names")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        print(json.dumps(measure(arguments.measure, arguments.photos, arguments.text)))
        return

    pythons = [sys.executable, *filter(None, [arguments.baseline])]
    rates = {(name, python): [] for name in WORK if arguments.only in name for python in pythons}
    with tempfile.TemporaryDirectory() as folder:
        rows = [json.loads(line) for file in sorted(arguments.text.glob("gsm8k-*.jsonl")) for line in file.open()]
        write_corpus([f"{row['question']}\n{row['answer']}" for row in rows], Path(folder, "short"))
        write_corpus(
            [json.loads(line)["text"] for line in (arguments.text / "sotu.jsonl").open()], Path(folder, "long")
        )
        for number in range(arguments.rounds):
            for name, python in list(rates)[:: -1 if number % 2 else 1]:
                command = [python, __file__, arguments.photos, folder, "--measure", name]
                output = subprocess.check_output(command, env=os.environ | {"FEEDLINE_CACHE": folder}, timeout=600)
                rates[name, python].append(json.loads(output))

    def ratios(ours: tuple[str, str], theirs: tuple[str, str], clock: int = 0) -> str:
        if ours == theirs or theirs not in rates:
            return ""
        return spread([a[clock] / b[clock] for a, b in zip(rates[ours], rates[theirs], strict=True)], ".2f")

    print(
        "| Work | A CPU-second | Of a cache's | Of the baseline's, CPU | Of the baseline's, wall |\n" + "|---" * 5 + "|"
    )
    for name in dict.fromkeys(name for name, _ in rates):
        ours, baseline = (name, pythons[0]), (name, pythons[-1])
        cache = ("Tokens packed from a cache, " + name.rpartition(", ")[2], pythons[0])
        rate = spread([cpu for cpu, _ in rates[ours]], ",.0f")
        print(f"| {name} | {rate} | {ratios(ours, cache)} | {ratios(ours, baseline)} | {ratios(ours, baseline, 1)} |")


if __name__ == "__main__":
    main()
