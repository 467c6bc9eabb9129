"""The streams that the contract holds for, and a job that sees only their real records."""

import gzip
import itertools
import json
import random

import feedline as fl
from tests.jobs import Job, rows
from tests.token_files.writing import write_shards
from tests.tokens import as_text, random_documents, word_tokenizer

DOCUMENTS = random_documents(300, longest=12)
LANES = 8


def corpus(folder):
    """Uneven files, more than there are lanes, some of them compressed."""
    root = folder / "corpus"
    if not root.exists():
        root.mkdir()
        for number, (start, stop) in enumerate(itertools.pairwise([0, 0, 1, 8, *range(20, 301, 14)])):
            lines = "".join(json.dumps({"id": n, "text": as_text(DOCUMENTS[n])}) + "\n" for n in range(start, stop))
            (root / f"{number:02}.jsonl").write_bytes((gzip.compress if number % 2 else bytes)(lines.encode()))
    return root


def tokenised(folder):
    return fl.jsonl(corpus(folder)).shuffle(1, window=2, lanes=LANES).stream().map(fl.Tokenize(word_tokenizer()))


def is_kept(record):
    return record["id"] % 3


def with_target(record):
    return {**record, "labels": [2] * (1 + record["id"] % 14)}


def with_seconds(record):
    return {**record, "seconds": len(record["input_ids"]) / 3}


def documents():
    for number, tokens in enumerate(DOCUMENTS):
        yield {"id": number, "input_ids": tokens, "draw": random.random()}


def by_lane(lane, lanes):
    """Lanes of very different lengths, the first of them empty."""
    return ({"id": 100 * lane + number} for number in range(lane * lane))


class Resumable:
    def __init__(self, size=3000):
        self.next, self.size = 0, size

    def __iter__(self):
        while self.next < self.size:
            self.next += 1
            yield {"id": self.next - 1}

    def state_dict(self):
        return {"next": self.next}

    def load_state_dict(self, state):
        self.next = state["next"]


def add_noise(record, rng):
    return {**record, "noise": rng.random()}


def pairs(folder):
    root = folder / "megatron"
    return fl.megatron(root if root.exists() else write_shards(root, DOCUMENTS))


def mixed(folder, weights=None, **options):
    tiny = fl.sequence([{"input_ids": [2, 3, 4]}, {"input_ids": [5]}]).shuffle()
    return fl.mix(
        {"web": tokenised(folder).select("input_ids"), "tiny": tiny}, weights or {"web": 3, "tiny": 1}, **options
    )


def single_tokens(record):
    return [{"id": record["id"], "token": token} for token in record["input_ids"][1:4]]


STREAMS = {
    "packed": lambda folder: tokenised(folder).filter(is_kept).pack(8).batch(24),
    "whole": lambda folder: tokenised(folder).pack(4, "whole").random_map(add_noise).batch(24),
    "tokens": lambda folder: tokenised(folder).batch_by_tokens(12, per_step=24, collate=list),
    "whole, with fields kept": lambda folder: tokenised(folder).pack(12, "whole", keep=["id"]).batch(24),
    "two sides": lambda folder: (
        tokenised(folder).map(with_target).batch_by_tokens(14, 24, key=("input_ids", "labels"), collate=list)
    ),
    "by length": lambda folder: (
        tokenised(folder).map(with_seconds).batch_by_length(4.5, "seconds", per_step=24, collate=list)
    ),
    "flat_map": lambda folder: tokenised(folder).flat_map(single_tokens).random_map(add_noise).batch(24),
    "in order": lambda folder: fl.jsonl(corpus(folder)).stream().batch(32),
    "megatron": lambda folder: pairs(folder).shuffle(window=2, lanes=LANES).stream().pack(8).batch(24),
    "planned": lambda folder: (
        fl.sequence(range(99)).shuffle().map(lambda n: {"id": n}).stream(LANES).repeat(2).batch(24)
    ),
    "dealt": lambda folder: fl.stream(documents, LANES).filter(is_kept).shuffle(2, 40).select("id", "draw").batch(24),
    "by lane": lambda folder: fl.stream(by_lane, 7).random_map(add_noise).batch(16, last="pad"),
    "resumable": lambda folder: fl.stream(Resumable(300), LANES).batch(24, last="drop"),
    "tokens of a mix": lambda folder: mixed(folder).batch_by_tokens(12, per_step=24, collate=list),
    "repeated into a buffer": lambda folder: tokenised(folder).select("id").repeat(3).shuffle(2, buffer=200).batch(24),
    "mix schedule": lambda folder: mixed(
        folder, {0: {"web": 1, "tiny": 0}, 50: {"web": 1, "tiny": 2}}, tag="from"
    ).batch(24, collate=list),
    "mix": lambda folder: mixed(folder).pack(8).batch(24),
}


class StreamJob(Job):
    def real_steps(self, until_epoch):
        for step in self.steps(until_epoch):
            yield [row for row in step if row.pop("valid", True)]

    def gathered_state(self):
        """What `gather_state` makes of the shards' cursors, which needs real ranks."""
        first = self.loaders[0]
        if first._runner.epochs.progress is None:
            return first.state_dict()
        cursors = [item for loader in self.loaders for item in (loader._runner.epochs.progress.lanes or {}).items()]
        first._runner.epochs.progress = first._runner.epochs.progress._replace(
            lanes=dict(sorted(cursors, key=lambda item: item[1][0]))
        )
        return first.state_dict()


def take(data, count=None, epochs=2, **options):
    with StreamJob(data, **options) as job:
        return list(itertools.islice(job.real_steps(epochs), count))


def real_rows(batch):
    return [row for row in rows(batch) if row.pop("valid", True)]
