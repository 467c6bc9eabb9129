"""Draws a pipeline at random, and builds its model alongside."""

import gzip
import json
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import pyarrow as pa
import pyarrow.parquet as pq

import feedline as fl
from tests.randomised.model import IDS_A_SOURCE, PAD, Data, document


def is_kept(modulus, record):
    return record["id"] % modulus != 1


def shortened(longest, record):
    return {**record, "input_ids": record["input_ids"][:longest]}


def with_noise(record, rng):
    return {**record, "noise": int(rng.integers(1 << 30))}


def all_documents(ids):
    return map(document, ids)


def documents_of_lane(ids, lane, lanes):
    """The later lanes are longer, and the first may be empty."""
    return map(document, ids[len(ids) * lane**2 // lanes**2 : len(ids) * (lane + 1) ** 2 // lanes**2])


@dataclass
class Case:
    parts: list
    """Each source of the mix, or the only source, with its model."""
    weights: list | None
    packing: tuple | None
    max_tokens: int | None
    size: int
    """Records in a step, or its micro-batches if they are made by tokens."""
    last: str
    collate: object
    per_shard: bool
    steps: int | None
    executor: str

    @property
    def models(self):
        return [model for _, model in self.parts]

    @property
    def is_stream(self):
        return any(model.is_stream for model in self.models) or bool(self.weights and (self.packing or self.max_tokens))

    @property
    def lanes(self):
        return max(model.lanes for model in self.models)

    def batched(self, micro_batches=1):
        """The pipeline, for a step of this many micro-batches over all shards."""
        data = self.parts[0][0]
        if self.weights:
            weights = {f"part {number}": weight for number, weight in enumerate(self.weights) if weight}
            sources = {f"part {number}": source for number, (source, _) in enumerate(self.parts)}
            data = fl.mix({name: sources[name] for name in weights}, weights, may_change=True)
            data = data.stream(self.lanes) if self.is_stream else data
        if self.packing:
            data = data.pack(*self.packing)
        if self.max_tokens:
            return data.batch_by_tokens(self.max_tokens, per_step=self.size, last=self.last, collate=self.collate)
        if self.per_shard:
            return data.batch(per_shard=self.size // micro_batches, last=self.last, collate=self.collate)
        return data.batch(self.size, last=self.last, collate=self.collate)


def draw_case(rng, folder, executor):
    is_mix, lanes = rng.random() < 0.3, rng.choice([None, None, None, 1, 2, 3, 4, 8])
    shape = rng.choice(["records", "records", "records", "split", "split", "whole", "tokens"])
    sizes = [1, 2, 5, 13, 24, 40, 67] if shape == "records" else [1, 2, 5, 13, 24]
    if is_mix and shape in ("whole", "tokens"):  # Each lane fills a buffer, which small sources would take seconds for.
        sizes, lanes = [67], lanes and min(lanes, 2)
    parts = [
        _draw_part(rng, folder / str(number), number * IDS_A_SOURCE, rng.choice(sizes), lanes)
        for number in range(rng.randint(2, 3) if is_mix else 1)
    ]
    packing = (rng.choice([3, 8, 16]), shape) if shape in ("split", "whole") else None
    if shape == "records" and rng.random() < 0.4:
        parts = [(data.random_map(with_noise), model) for data, model in parts]
    return Case(
        parts,
        weights=[rng.choice([1, 1, 2, 5, 0.3]) for _ in parts] if is_mix else None,
        packing=packing,
        max_tokens=rng.choice([12, 20, 48]) if shape == "tokens" else None,
        size=rng.choice([2, 4, 6] if packing or shape == "tokens" else [1, 4, 6, 7, 12, 24]),
        last=rng.choice(["keep", "pad", "drop"]),
        collate=rng.choice([list, None if packing else fl.Pad(PAD)]),
        per_shard=shape != "tokens" and rng.random() < 0.2,
        steps=rng.randint(1, 4) if is_mix or rng.random() < 0.25 else None,
        executor=executor,
    )


def _draw_part(rng, folder, first, size, lanes):
    """A source and some operations, which leave at least one record."""
    ids = list(range(first, first + size))
    if lanes and rng.random() < 0.25:
        data = fl.stream(partial(rng.choice([all_documents, documents_of_lane]), ids), lanes)
        return _draw_stream_operations(rng, data, Data(ids, is_ordered=False, lanes=lanes, is_stream=True))
    data, model = _draw_source(rng, folder, ids), Data(ids)
    if rng.random() < 0.2:
        part = slice(rng.randint(size // 3, size // 2), None, rng.choice([1, 2, -1]))
        data, model = data[part], replace(model, ids=ids[part])
    data, model = _draw_filter_and_map(rng, data, model)
    if rng.random() < 0.15:
        data = data.cache(version=str(folder), workers=0)
    if lanes and rng.random() < 0.5:
        data = data.shuffle(rng.randrange(9), window=rng.randint(1, 3), lanes=lanes)
        model = replace(model, is_ordered=False, lanes=lanes)
    elif rng.random() < 0.6:
        data, model = data.shuffle(rng.randrange(9)), replace(model, is_ordered=False)
    if rng.random() < 0.2:
        data, model = data.repeat(2), replace(model, passes=2)
    if lanes and rng.random() < 0.6:
        model = replace(model, is_ordered=False, lanes=lanes, is_stream=True)
        return _draw_stream_operations(rng, data.stream(lanes), model)
    return data, model


def _draw_source(rng, folder, ids):
    kind = rng.choice(["sequence", "jsonl", "parquet"])
    if kind == "sequence":
        return fl.sequence(list(all_documents(ids)))
    folder.mkdir()
    cuts = sorted(rng.randint(0, len(ids)) for _ in range(rng.randrange(6)))
    for number, (start, stop) in enumerate(pairwise([0, *cuts, len(ids)])):
        records = list(all_documents(ids[start:stop]))
        if kind == "jsonl":
            text = "".join(json.dumps(record) + "\n" for record in records).encode()
            (folder / f"{number}.jsonl").write_bytes(rng.choice([bytes, gzip.compress])(text))
        elif records:
            pq.write_table(pa.Table.from_pylist(records), folder / f"{number}.parquet", rng.randint(1, 9))
    return getattr(fl, kind)(folder)


def _draw_filter_and_map(rng, data, model):
    modulus, longest = rng.randint(2, 5), rng.randint(2, 9)
    if rng.random() < 0.3 and (kept := model.keeping(lambda number: number % modulus != 1)).ids:
        data, model = data.filter(partial(is_kept, modulus)), kept
    if rng.random() < 0.3:
        data, model = data.map(partial(shortened, longest)), replace(model, longest=min(longest, model.longest))
    return data, model


def _draw_stream_operations(rng, data, model):
    data, model = _draw_filter_and_map(rng, data, model)
    if rng.random() < 0.4:
        data = data.shuffle(rng.randrange(9), buffer=rng.choice([1, 40, 200]))
    if rng.random() < 0.15:
        data, model = data.repeat(2), replace(model, passes=2 * model.passes)
    return data, model
