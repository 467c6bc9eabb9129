"""Pipelines whose batches, draws, states and cache keys are held to those of a release. They use public names only.

A function's bytecode is part of a cache's key, so an edit to one that is cached or filtered on fails its case.
"""

import random
from functools import partial

import numpy as np

import feedline as fl
from feedline.vision import Decode
from tests.contract.pipelines import AUGMENT, PIPELINES, Items, Squares, add_noise, listed, numbered
from tests.streams.pipelines import DOCUMENTS, LANES, STREAMS, corpus, documents, tokenised
from tests.tokens import records_of, word_tokenizer

SIZE = 17


def draws():
    return [random.random(), float(np.random.random())]


class Drawing(Items):
    def __getitem__(self, index):
        return {"id": index, "draws": draws()}


class OwnDecode(Decode):
    """A user's subclass, whose name keys its crops."""


def with_draws(record):
    return {**record, "draws": draws()}


def each_with_draws(records):
    return list(map(with_draws, records))


def drawing_collator(records):
    return {"ids": [record["id"] for record in records], "draws": draws()}


def types_seen(record):
    return {name: type(value).__name__ for name, value in record.items()}


def fails_on(divisor, record):
    return {**record, "share": 1 / (record["id"] % divisor)}


def masked(record):
    tokens = record["input_ids"]
    return {"input_ids": np.array(tokens, np.int16), "labels": [-100, *tokens[1:]], "loss_mask": [1] * len(tokens)}


def uneven(record):
    return {**record, "extra": [1.5]} if record["id"] % 2 else record


def first_of(record):
    return record["input_ids"][:1]


def tokens(folder):
    return fl.jsonl(corpus(folder))[:60].map(fl.Tokenize(word_tokenizer(), eos="<eos>"))


def lists():
    return fl.sequence(records_of(DOCUMENTS[:60]))


def mixed():
    return fl.mix({"a": numbered(9).shuffle().map(with_draws), "b": fl.sequence(Drawing(4))}, {"a": 2, "b": 1}, 20)


def joined(table, record):
    return {**record, "found": str(table[record["id"] % 2])}


def capturing(value):
    """The key of this cache holds all that `value` is made of."""
    return numbered(4).map(lambda record: {**record, "given": bool(value)}).cache(version="1").batch(2)


def joining(table):
    return numbered(4).map(partial(joined, table)).cache(version="1").batch(2)


def decoded(decode, record):
    return decode(record)


DATASETS = {
    **{name: lambda folder, make=make: make(folder, SIZE).batch(6, last="pad") for name, make in PIPELINES.items()},
    "wrapped dataset": lambda _: fl.sequence(Drawing(SIZE)).shuffle().batch(6),
    "maps that draw": lambda _: (
        numbered(SIZE).map(with_draws).rename(draws="first").map(each_with_draws, batched=True).batch(6)
    ),
    "collator": lambda _: numbered(SIZE).shuffle(4).batch(6, collate=drawing_collator),
    "maps of batches": lambda _: numbered(SIZE).batch(6).map(with_draws).random_map(add_noise).repeat(2),
    "stand-ins": lambda _: numbered(SIZE).shuffle().map(partial(fails_on, 5)).skip_errors().map(with_draws).batch(6),
    "stand-ins twice": lambda _: (
        numbered(SIZE).map(partial(fails_on, 5)).skip_errors().map(partial(fails_on, 3)).skip_errors().batch(6, "pad")
    ),
    "two decodes": lambda folder: listed(folder, SIZE).map(Decode(12, "random")).map(AUGMENT).batch(6),
    "subclass of Decode": lambda folder: listed(folder, SIZE).map(OwnDecode(8, "random", flip=True)).batch(6),
    "mix that draws": lambda _: mixed().batch(6),
    "split rows": lambda folder: tokens(folder).shuffle().pack(32).batch(4),
    "whole rows": lambda folder: tokens(folder).cache().shuffle().pack(32, "whole").batch(4, collate=fl.Varlen()),
    "rows of renamed tokens": lambda folder: tokens(folder).cache().rename(input_ids="x").pack(32, key="x").batch(4),
    "rows with masks": lambda _: lists().map(masked).cache(version="1").shuffle().pack(32).batch(4),
    "cached rows": lambda folder: tokens(folder).pack(32).cache().shuffle().batch(4),
    "token batches": lambda folder: tokens(folder).shuffle().batch_by_tokens(64, per_step=2),
    "truncated": lambda folder: tokens(folder).cache().batch_by_tokens(8, too_long="truncate", per_step=8),
}

KEYS = {
    "map": lambda folder: fl.jsonl(corpus(folder))[:20].map(uneven).select("id").cache().batch(6),
    "batched map": lambda _: numbered(SIZE).map(list, batched=True).cache(version="1").batch(6),
    "wrapped dataset": lambda _: fl.sequence(Items(SIZE)).cache(version="1").batch(6),
    "own source": lambda _: fl.Dataset(Squares(SIZE)).cache(version="1").batch(6),
    "skipped": lambda _: numbered(SIZE).map(partial(fails_on, 5)).skip_errors().cache(version="1").batch(6),
    "filter": lambda folder: fl.jsonl(corpus(folder))[:40].filter(lambda record: record["id"] % 3).batch(6),
    "Decode": lambda folder: listed(folder, SIZE).map(Decode(8)).cache().batch(6),
    "Decode in a function": lambda folder: listed(folder, SIZE).map(partial(decoded, Decode(8))).cache().batch(6),
    "public names": lambda _: capturing([getattr(fl, name) for name in RELEASED_NAMES.split()]),
    "collators": lambda _: capturing([fl.Pad(0), fl.Varlen(), fl.Tokenize(word_tokenizer())]),
    "join with files": lambda folder: joining(fl.jsonl(corpus(folder)).map(uneven).select("id").shuffle()),
    "join with shared records": lambda _: joining(fl.shared("a b".split, "letters")),
    "join with a cache": lambda folder: joining(tokens(folder).cache()),
    "join with images": lambda _: joining(fl.sequence(np.zeros((2, 4, 4, 3), np.uint8)).map(Decode(2))),
}

RELEASED_NAMES = (
    "DataError Dataset Loader Pad Shard Source StateError Stats Stream Tokenize Varlen "
    "arrow csv file_list files image_folder jsonl lines mix parquet sequence shared stream tar write_index"
)

MORE_STREAMS = {
    "collator": lambda folder: tokenised(folder).batch(24, collate=drawing_collator).map(with_draws),
    "types": lambda folder: tokenised(folder).shuffle(1, 50).map(types_seen).batch(24),
    "types of rows": lambda folder: tokenised(folder).pack(8).map(types_seen).batch(24),
    "dropped": lambda folder: (
        tokenised(folder).map(partial(fails_on, 5)).skip_errors().map(with_draws).batch(24, collate=list)
    ),
    "rows with masks": lambda folder: tokenised(folder).map(masked).pack(16).shuffle(1, 40).batch(8),
    "whole rows end to end": lambda folder: tokenised(folder).map(masked).pack(8, "whole").batch(8, "pad", fl.Varlen()),
    "rows packed again": lambda folder: tokenised(folder).pack(4).pack(12).batch(8),
    "uneven records": lambda _: fl.stream(documents, LANES).map(uneven).shuffle().batch(24, collate=list),
    "bare lists": lambda _: lists().map(first_of).stream(LANES).pack(3).batch(8),
    "truncated": lambda folder: tokenised(folder).batch_by_tokens(8, per_step=8, too_long="truncate"),
    "images": lambda folder: listed(folder, SIZE).shuffle().stream(LANES).map(AUGMENT).batch(8),
    "mix of rows": lambda folder: fl.mix(
        {"a": tokenised(folder).pack(8), "b": lists().shuffle().pack(8, "whole")}, {"a": 1, "b": 2}
    ).batch(24),
    "mix of datasets": lambda _: mixed().stream(LANES).map(with_draws).batch(8),
}

CASES = {
    **{f"dataset: {name}": make for name, make in DATASETS.items()},
    **{f"key: {name}": make for name, make in KEYS.items()},
    **{f"stream: {name}": make for name, make in (STREAMS | MORE_STREAMS).items()},
}
