"""Each loader reads what Megatron wrote, and gives endless batches of shuffled documents packed into int64 rows."""

import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import feedline as fl

from . import CORES
from .corpus import PAD as END
from .corpus import Corpus
from .rounds import Contender

LENGTH, ROWS = 2048, 16
OURS, SHARDED, CACHE = "feedline", "feedline, from 8 pairs", "feedline, from a cache"
MEGATRONS = {
    "GPTDataset": {"workers": 0, "apart": True},
    f"GPTDataset, {CORES} workers": {"workers": CORES, "apart": True},
    "GPTDataset, documents not kept apart": {"workers": 0, "apart": False},
}

Batches = Iterator[dict[str, torch.Tensor]]


def _written(prefix: Path, rows: list[np.ndarray]) -> str:
    """As `preprocess_data.py --append-eod` writes it."""
    if not prefix.with_suffix(".idx").exists():
        from megatron.core.datasets.indexed_dataset import IndexedDatasetBuilder

        builder = IndexedDatasetBuilder(f"{prefix}.bin", np.uint16)
        for row in rows:
            builder.add_document(np.append(row, END), [len(row) + 1])
        builder.finalize(f"{prefix}.idx")
    return str(prefix)


def _epochs(loader: Any) -> Batches:
    while True:
        yield from loader


def feedline(corpus: Corpus, sharded: bool = False, cached: bool = False) -> Batches:
    from feedline.torch import Loader

    parts = dict(enumerate(corpus.shards())) if sharded else {"all": corpus.rows}
    data = fl.megatron([_written(corpus.folder / f"megatron-{name}", rows) for name, rows in parts.items()])
    return _epochs(Loader((data.cache() if cached else data).shuffle().pack(LENGTH).batch(ROWS, last="drop")))


def gpt_dataset(corpus: Corpus, workers: int, apart: bool) -> Batches:
    """Built and loaded as `pretrain_gpt.py` does it, with no attention mask, as fused kernels allow.

    With `apart`, positions restart and the loss is masked between documents, as in feedline's rows. Without it, which
    is Megatron's default, every row shares one array of positions. Its order is built once, and serves every epoch.
    """
    from megatron.core.datasets.blended_megatron_dataset_builder import BlendedMegatronDatasetBuilder
    from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
    from megatron.core.tokenizers import MegatronTokenizer

    config = GPTDatasetConfig(
        random_seed=0,
        sequence_length=LENGTH,
        blend=([_written(corpus.folder / "megatron-all", corpus.rows)], None),
        split="1,0,0",
        path_to_cache=str(corpus.folder / "megatron-order"),
        tokenizer=MegatronTokenizer.from_pretrained(metadata_path={"library": "null"}, vocab_size=END),
        reset_position_ids=apart,
        reset_attention_mask=False,
        eod_mask_loss=apart,
        create_attention_mask=False,
    )
    data, _, _ = BlendedMegatronDatasetBuilder(GPTDataset, [None] * 3, lambda: True, config).build()
    options = {"num_workers": workers, "persistent_workers": workers > 0, "drop_last": True}
    return _epochs(torch.utils.data.DataLoader(data, ROWS, **options))


def check(corpus: Corpus, batches: Batches, apart: bool = True) -> str:
    """An epoch holds the corpus's tokens but for its last batch, as whole documents out of order."""
    tokens = np.concatenate([np.append(row, END) for row in corpus.rows])
    expected, documents = _documents(np.append(END, tokens)), []
    left = np.bincount(tokens)
    for batch in itertools.islice(batches, (len(tokens) - 1) // (LENGTH * ROWS)):
        names = "tokens" if "tokens" in batch else "input_ids", "position_ids", "labels"
        ids, positions, labels = (batch[name].numpy() for name in names)
        if {(each.shape, each.dtype.name) for each in (ids, positions, labels)} != {((ROWS, LENGTH), "int64")}:
            raise ValueError(f"it gave {ids.dtype} {ids.shape}, or positions or labels of another kind")
        if apart and not np.array_equal(positions[:, 1:] == 0, ids[:, :-1] == END):
            raise ValueError("its positions do not restart with each document")
        left -= np.bincount(ids.ravel(), minlength=len(left))
        documents += [document for row in ids for document in _documents(row)]
    if not documents or left.min() < 0 or not set(documents) <= set(expected):
        raise ValueError("an epoch of its tokens differs from the bare tokenizer's")
    in_order = set(itertools.pairwise(expected))
    if sum(pair in in_order for pair in itertools.pairwise(documents)) > len(documents) / 2:
        raise ValueError("it did not shuffle")
    return "an epoch's tokens equal"


def _documents(tokens: np.ndarray) -> list[bytes]:
    """Those that lie whole between two end tokens."""
    return [each.tobytes() for each in np.split(tokens.astype(np.uint16), np.flatnonzero(tokens == END) + 1)[1:-1]]


def contenders(corpus: Corpus) -> list[Contender]:
    def contender(name: str, loader: Any, **options: Any) -> Contender:
        checked = partial(check, corpus, apart=options.get("apart", True))
        return Contender(name, partial(loader, corpus, **options), checked, lambda _: ROWS)

    ours = {OURS: {}, SHARDED: {"sharded": True}, CACHE: {"cached": True}}
    return [
        *(contender(name, feedline, **options) for name, options in ours.items()),
        *(contender(name, gpt_dataset, **options) for name, options in MEGATRONS.items()),
    ]
