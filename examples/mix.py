"""Mixes a tiny corpus into a large one by tokens, and changes the weights at a resume.

python examples/mix.py
"""

import tempfile
from collections import Counter
from pathlib import Path

from tiny import byte_tokenizer, write_sums

import feedline as fl


def rows_of(corpus: Path) -> fl.Dataset:
    """Packed rows are all of one length, so weighing rows weighs tokens."""
    tokens = fl.jsonl(corpus).map(fl.Tokenize(byte_tokenizer(), eos=True)).cache()
    print(f"{corpus.stem}: {tokens.count_tokens():,} tokens")
    return tokens.shuffle(seed=0).pack(128).map(lambda row: {**row, "source": corpus.stem})


with tempfile.TemporaryDirectory() as folder:
    sources = {
        "large": rows_of(write_sums(Path(folder, "large.jsonl"), 5000)),
        "tiny": rows_of(write_sums(Path(folder, "tiny.jsonl"), 20, "max")),
    }
    state = None
    for weights in ({"large": 0.9, "tiny": 0.1}, {"large": 0.5, "tiny": 0.5}):
        with fl.Loader(fl.mix(sources, weights, may_change=True).batch(20), steps=10) as loader:
            if state:
                loader.load_state_dict(state)  # Each source goes on from where it was.
            print(weights, "gave", dict(Counter(name for batch in loader for name in batch["source"])))
            state = loader.state_dict()
