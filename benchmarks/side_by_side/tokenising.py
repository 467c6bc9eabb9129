"""From JSONL to GPT-2's tokens, on text that is read only once: these engines remember the words that they have seen.

Each function takes a folder for its files, loads what it needs, and returns a `Job`.
"""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

import feedline as fl

from .corpus import BATCH, PAD, tokenizer
from .rounds import Job

ROW = 2048
FIRST = 64
"""Short records of their own that go through before the clock starts, so that loading counts as start-up."""

Run = Callable[[Path], Iterable[Any]]
"""Does the work on a file, and returns the tokens in any grouping. They are read only after the clock has stopped."""


@dataclass(frozen=True)
class Texts:
    first: Path
    rest: Path
    records: int
    counts: Counter  # Of each id in `rest`, from the bare tokenizer.

    def __str__(self) -> str:
        return f"{self.records:,} different records of {self.counts.total() / 1e6:.1f} million tokens, read once"


def written(source: Iterator[str], folder: Path) -> Texts:
    texts = list(dict.fromkeys(source))
    np.random.default_rng(0).shuffle(texts)
    first = set(sorted(texts, key=len)[: min(FIRST, len(texts) // 2)])
    rest = [text for text in texts if text not in first]
    for name, some in {"first": sorted(first), "rest": rest}.items():
        (folder / name).mkdir(parents=True)
        (folder / name / "0.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in some))
    counts = Counter(token for encoding in tokenizer().encode_batch_fast(rest) for token in encoding.ids)
    return Texts(folder / "first/0.jsonl", folder / "rest/0.jsonl", len(rest), counts)


def job(name: str, start: Callable[[Path], Run], texts: Texts, may_lose: int = 0) -> Job:
    """A peer that packs `may_lose` the tokens of its last, short row."""

    def started(folder: Path) -> Callable[[], Iterable[Any]]:
        os.environ |= {"TOKENIZERS_PARALLELISM": "false", "FASTOKENS_BPE_THREADS": "1"}  # Their best for a CPU-second.
        (run := start(folder))(texts.first)
        return lambda: run(texts.rest)

    def check(rows: Iterable[Any]) -> str:
        found = Counter(np.concatenate([np.ravel(row) for row in rows]).tolist())
        del found[PAD]
        if found - texts.counts or (texts.counts - found).total() > may_lose + texts.counts[PAD]:
            raise ValueError("its tokens differ from the bare tokenizer's")
        return "each id as often"

    return Job(name, started, check, texts.counts.total())


def _batches_of_text(path: Path, size: int = 1000) -> Iterator[list[str]]:
    from msgspec.json import decode

    with path.open("rb") as lines:
        while batch := [decode(line)["text"] for line in islice(lines, size)]:
            yield batch


def bare_tokenizers(_: Path) -> Run:
    bare = tokenizer()
    return lambda path: [each.ids for texts in _batches_of_text(path) for each in bare.encode_batch_fast(texts)]


def bare_fastokens(_: Path) -> Run:
    from fastokens import Tokenizer

    bare = Tokenizer.from_json_str(tokenizer().to_str())
    return lambda path: [np.frombuffer(bare.encode_batch_flat(texts)[0], "<u4") for texts in _batches_of_text(path)]


def feedline_cache(folder: Path, workers: int | None = 0) -> Run:
    os.environ["FEEDLINE_CACHE"] = str(folder)
    tokenize = fl.Tokenize(tokenizer())

    def run(path: Path) -> Iterable[Any]:
        len(tokens := fl.jsonl(path).map(tokenize).cache(workers=workers))
        return (record["input_ids"] for record in tokens)

    return run


def feedline_stream(folder: Path, workers: int | None = 0) -> Run:
    os.environ["FEEDLINE_CACHE"] = str(folder)
    tokenize = fl.Tokenize(tokenizer())

    def run(path: Path) -> Iterable[Any]:
        rows = fl.jsonl(path).stream().map(tokenize).pack(ROW, pad_id=PAD)
        with fl.Loader(rows.batch(BATCH), workers=workers) as loader:
            return [batch["input_ids"][batch["valid"]].astype(np.uint16) for batch in loader]

    return run


def hugging_face(folder: Path) -> Run:
    import datasets

    datasets.disable_progress_bars()
    bare = tokenizer()

    def tokenised(batch: dict[str, list[str]]) -> dict[str, list[list[int]]]:
        return {"input_ids": [each.ids for each in bare.encode_batch_fast(batch["text"])]}

    def run(path: Path) -> Iterable[Any]:
        texts = datasets.Dataset.from_json(str(path), cache_dir=str(folder))
        return (record["input_ids"] for record in texts.map(tokenised, batched=True, remove_columns="text"))

    return run


def zephon(_: Path) -> Run:
    from transformers import PreTrainedTokenizerFast
    from zephon import Pipeline
    from zephon.io import Dataset
    from zephon.work import MixtureSpec, StaticMixtureWorkSource

    wrapped = PreTrainedTokenizerFast(tokenizer_object=tokenizer())

    def run(path: Path) -> Iterable[Any]:
        data = [Dataset.from_path("train", str(path.parent))]
        size = path.read_bytes().count(b"\n")  # It would leave out the records that fill no chunk.
        work = StaticMixtureWorkSource(data, MixtureSpec({"train": 1.0}), chunk_size=size)
        tokens = Pipeline(work).tokenize(wrapped, field="text", add_attention_mask=False, special_tokens="none")
        batches = tokens.pack_flat(ROW, algorithm="wrap").batch(microbatch_size=BATCH, drop_last=False)
        return [np.array([record.payload["input_ids"] for record in batch.records], np.uint16) for batch in batches]

    return run
