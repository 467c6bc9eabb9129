"""The padding that each kind of batch needs, and a cache on several ranks.

    python benchmarks/text.py path/to/text

The folder's short JSONL records are repeated to `--records`. The tokenizer is GPT-2's, from the Hugging Face Hub.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import resource
import tempfile
from pathlib import Path

import numpy as np
import psutil
from tokenizers import Tokenizer

import feedline as fl

BATCH, PAD = 64, 50256
PARTS = ["padding", "scaling"]


def write_corpus(folder: Path, path: Path, records: int) -> None:
    rows = [json.loads(line) for file in sorted(folder.glob("gsm8k-*.jsonl")) for line in file.open()]
    texts = list(itertools.islice(itertools.cycle(f"{row['question']}\n{row['answer']}" for row in rows), records))
    with path.open("w") as file:
        file.writelines(json.dumps({"text": text}) + "\n" for text in texts)


def cpu_seconds() -> float:
    """Of this process and of the workers that have ended."""
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def cached(path: Path, tokenizer: Tokenizer) -> fl.Dataset:
    return fl.jsonl(path).map(fl.Tokenize(tokenizer)).cache()


def padding(tokens: fl.Dataset) -> None:
    kinds = {
        "batch(64)": tokens.shuffle().batch(BATCH, collate=fl.Pad(PAD)),
        "batch_by_tokens(8192)": tokens.shuffle().batch_by_tokens(8192, collate=fl.Pad(PAD)),
        'pack(2048, "whole")': tokens.shuffle().pack(2048, "whole").batch(8),
        "pack(2048)": tokens.shuffle().pack(2048).batch(8),
    }
    for name, data in kinds.items():
        start, size = cpu_seconds(), sum(batch["input_ids"].size for batch in fl.Loader(data))
        rate = tokens.count_tokens() / (cpu_seconds() - start) / 1e6
        print(f"{name}: {1 - tokens.count_tokens() / size:.2%} padding, {rate:.0f} million tokens a CPU-second")


def rank(tokens: fl.Dataset, shard: fl.Shard, barrier, results) -> None:
    start = cpu_seconds()
    len(tokens)
    built = cpu_seconds()
    for _ in fl.Loader(tokens.shuffle().batch(BATCH * shard.count, collate=fl.Pad(PAD)), shard=shard):
        pass
    read = cpu_seconds()
    barrier.wait(3600)
    maps = psutil.Process().memory_maps()
    private, share = sum(m.anonymous for m in maps), sum(m.pss for m in maps if m.path.endswith(".arrow"))
    results.put((built - start, read - built, private, share))
    barrier.wait(60)


def on_ranks(path: Path, tokenizer: Tokenizer, records: int, ranks: int = 4) -> None:
    """Fresh processes build a cold cache together, and read an epoch."""
    context = multiprocessing.get_context("spawn")
    barrier, results, folder = context.Barrier(ranks), context.Queue(), path.with_suffix(".cache")
    tokens = fl.jsonl(path).map(fl.Tokenize(tokenizer)).cache(folder, workers=1)
    for index in range(ranks):
        context.Process(target=rank, args=(tokens, fl.Shard(index, ranks), barrier, results)).start()
    build, read, private, share = np.array([results.get(timeout=3600) for _ in range(ranks)]).T
    for process in context.active_children():
        process.join(60)
    stored = sum(file.stat().st_size for file in folder.glob("*/*.arrow"))
    print(
        f"{records:,} records on {ranks} ranks: built in {build.sum():.1f} CPU s, an epoch in {read.sum():.2f}; "
        f"{private.max() / 1e6:.0f} MB private a rank; "
        f"tokens: {share.sum() / 1e6:.0f} MB held, {stored / 1e6:.0f} stored"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--records", type=int, default=200_000)
    parser.add_argument("--only", nargs="+", choices=PARTS)
    arguments = parser.parse_args()
    parts = arguments.only or PARTS
    tokenizer = Tokenizer.from_pretrained("openai-community/gpt2")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["FEEDLINE_CACHE"] = str(folder / "cache")
        write_corpus(arguments.folder, path := folder / "corpus.jsonl", arguments.records)
        if "padding" in parts:
            padding(cached(path, tokenizer))
        for records in (arguments.records, 10 * arguments.records) if "scaling" in parts else ():
            write_corpus(arguments.folder, path := folder / f"{records}.jsonl", records)
            on_ranks(path, tokenizer, records)


if __name__ == "__main__":
    main()
