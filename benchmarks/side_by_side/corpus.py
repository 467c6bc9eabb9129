"""The records that every text loader reads, and the check of a loader's tokens."""

import itertools
import json
import sysconfig
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

BATCH, PAD, LONGEST = 64, 50256, 1024
SHARDS = 8


@dataclass(frozen=True)
class Corpus:
    folder: Path
    texts: list[str]
    rows: list[np.ndarray]  # From the bare tokenizer.

    def __str__(self) -> str:
        length = np.mean([len(row) for row in self.rows])
        return f"{len(self.rows):,} records of {length:.0f} tokens on average, in batches of {BATCH}"

    def shards(self) -> list[list[np.ndarray]]:
        size = len(self.rows) // SHARDS
        return [self.rows[start : start + size] for start in range(0, len(self.rows), size)]


def tokenizer() -> Any:
    from tokenizers import Tokenizer

    return Tokenizer.from_pretrained("openai-community/gpt2")


def given(files: list[Path]) -> Iterator[str]:
    """Each record's `text`, or else all its strings."""
    for file in files:
        with file.open(encoding="utf-8-sig") as lines:
            for record in map(json.loads, filter(str.strip, lines)):
                strings = (value for value in record.values() if isinstance(value, str))
                if text := record.get("text") or "\n".join(strings):
                    yield text


def library() -> Iterator[str]:
    """Python's own modules: real text that every machine has."""
    for file in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
        yield file.read_text(errors="replace")


def drawn() -> Iterator[str]:
    random, words = np.random.default_rng(0), ["the", "a", "loader", "reads", "each", "of", "12", "records", "and"]
    return (" ".join(random.choice(words, random.integers(50, 250))) for _ in range(5000))


def tokenised(source: Iterator[str], folder: Path, records: int) -> Corpus:
    """A short source is repeated. The count is rounded up to whole batches in every shard."""
    records += -records % (BATCH * SHARDS)
    if not (texts := list(itertools.islice(source, records))):
        raise ValueError("no record has any text. Give JSONL whose records have a `text` field")
    rows = [np.array(each.ids[:LONGEST], np.uint16) for each in tokenizer().encode_batch_fast(texts)]
    folder.mkdir()
    return Corpus(folder, *(list(itertools.islice(itertools.cycle(each), records)) for each in (texts, rows)))


def check(corpus: Corpus, batches: Iterator[Any]) -> str:
    """An epoch must hold each record once, out of order, padded to its batch's longest."""
    found = []
    for batch in itertools.islice(batches, len(corpus.rows) // BATCH):
        ids, mask = batch["input_ids"].numpy(), batch["attention_mask"].numpy()
        lengths = mask.sum(1)
        if {(ids.shape, ids.dtype.name), (mask.shape, mask.dtype.name)} != {((BATCH, lengths.max()), "int64")}:
            raise ValueError(f"it gave {ids.dtype} {ids.shape} with a mask of {mask.dtype} {mask.shape}")
        if (ids[mask == 0] != PAD).any():
            raise ValueError(f"its padding is not {PAD}")
        found += [row[:length].tobytes() for row, length in zip(ids.astype(np.uint16), lengths, strict=True)]
    expected = [row.tobytes() for row in corpus.rows]
    if Counter(found) != Counter(expected):
        raise ValueError("an epoch of its tokens differs from the bare tokenizer's")
    if found == expected and len(set(expected)) > 1:
        raise ValueError("it did not shuffle")
    return "an epoch's tokens equal"
