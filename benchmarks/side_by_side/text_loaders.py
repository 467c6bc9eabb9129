"""Each loader stores the tokens in its own format, and gives endless shuffled batches of padded int64 tensors."""

import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

import feedline as fl

from .corpus import BATCH, LONGEST, PAD, Corpus, tokenizer

Batches = Iterator[dict[str, torch.Tensor]]


def _epochs(loader: Iterable[Any]) -> Batches:
    while True:
        yield from loader


def feedline(corpus: Corpus) -> Batches:
    from feedline.torch import Loader

    path = corpus.folder / "corpus.jsonl"
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in corpus.texts))
    tokens = fl.jsonl(path).map(fl.Tokenize(tokenizer(), max_length=LONGEST)).cache()
    return _epochs(Loader(tokens.shuffle().batch(BATCH, collate=fl.Pad(PAD))))


def _pad(rows: Sequence[Any]) -> dict[str, np.ndarray]:
    """Every peer pads with this, which is quicker than `pad_sequence` or a tokenizer's `pad`."""
    lengths = np.array([len(row) for row in rows])
    ids = np.full((len(rows), lengths.max()), PAD, np.int64)
    for place, row in enumerate(rows):
        ids[place, : len(row)] = row
    return {"input_ids": ids, "attention_mask": (np.arange(ids.shape[1]) < lengths[:, None]).astype(np.int64)}


def _tensors(batch: dict[str, np.ndarray]) -> dict[str, torch.Tensor]:
    return {key: torch.from_numpy(value) for key, value in batch.items()}


def _collate(rows: Sequence[Any]) -> dict[str, torch.Tensor]:
    return _tensors(_pad(rows))


def _collate_records(records: Sequence[Any]) -> dict[str, torch.Tensor]:
    return _collate([record["input_ids"] for record in records])


class Mapped:
    """One memory-mapped array of tokens, and where each record starts."""

    def __init__(self, corpus: Corpus) -> None:
        if not (path := corpus.folder / "tokens").exists():
            np.concatenate(corpus.rows).tofile(path)
        self.tokens = np.asarray(np.memmap(path, np.uint16, "r"))
        self.starts = np.cumsum([0, *map(len, corpus.rows)]).tolist()

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, index: int) -> np.ndarray:
        return self.tokens[self.starts[index] : self.starts[index + 1]]


def _data_loader(data: Any, collate: Any, workers: int) -> Batches:
    options = {"num_workers": workers, "persistent_workers": workers > 0, "collate_fn": collate}
    return _epochs(torch.utils.data.DataLoader(data, BATCH, shuffle=True, **options))


def hand_written(corpus: Corpus, workers: int) -> Batches:
    return _data_loader(Mapped(corpus), _collate, workers)


def _table(rows: list[np.ndarray]) -> Any:
    import pyarrow as pa

    return pa.table({"input_ids": pa.array([row.astype(np.int32) for row in rows])})


def hugging_face(corpus: Corpus, workers: int) -> Batches:
    import datasets

    # The image benchmarks have imported torchvision, so it would try a failing import from that for every record.
    datasets.config.TORCHVISION_AVAILABLE = False
    if not (path := corpus.folder / "datasets").exists():
        datasets.Dataset(_table(corpus.rows)).save_to_disk(path)
    return _data_loader(datasets.load_from_disk(path).with_format("numpy"), _collate_records, workers)


def litdata(corpus: Corpus, workers: int) -> Batches:
    from litdata import StreamingDataLoader, StreamingDataset
    from litdata.streaming import Cache

    if not (path := corpus.folder / "litdata").exists():
        path.mkdir()
        writer = Cache(str(path), chunk_size=len(corpus.shards()[0]))  # What `optimize` writes with.
        for index, row in enumerate(corpus.rows):
            writer[index] = {"input_ids": row}
        writer.done()
        writer.merge()
    options = {"num_workers": workers, "persistent_workers": workers > 0, "collate_fn": _collate_records}
    return _epochs(StreamingDataLoader(StreamingDataset(str(path), shuffle=True), batch_size=BATCH, **options))


def grain(corpus: Corpus) -> Batches:
    """Without reading threads, as its docs advise for data in memory."""
    import grain

    data = grain.MapDataset.source(Mapped(corpus)).shuffle(seed=0).repeat().batch(BATCH, batch_fn=_pad)
    return map(_tensors, data.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)))


def infinibatch(corpus: Corpus) -> Batches:
    from infinibatch.datasets import chunked_dataset_iterator
    from infinibatch.iterators import FixedBatchIterator

    def read(start: int) -> Iterator[np.ndarray]:
        return (mapped[index] for index in range(start, start + size))

    mapped, size = Mapped(corpus), len(corpus.shards()[0])
    rows = chunked_dataset_iterator(list(range(0, len(mapped), size)), read, buffer_size=2 * size, seed=0)
    return map(_collate, FixedBatchIterator(rows, BATCH))


def zephon(corpus: Corpus) -> Batches:
    import pyarrow.parquet as pq
    from zephon import Pipeline
    from zephon.io import Dataset
    from zephon.work import MixtureSpec, StaticMixtureWorkSource

    (path := corpus.folder / "zephon").mkdir()
    for number, rows in enumerate(corpus.shards()):
        pq.write_table(_table(rows), path / f"{number}.parquet", compression="none")
    data, mixture = [Dataset.from_path("train", str(path))], MixtureSpec({"train": 1.0})
    size = len(corpus.shards()[0])
    for epoch in itertools.count():
        work = StaticMixtureWorkSource(data, mixture, chunk_size=size, seed=epoch, shuffle_within_shard=True)
        for batch in Pipeline(work).batch(microbatch_size=BATCH):
            yield _collate_records([record.payload for record in batch.records])
