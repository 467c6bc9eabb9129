"""Bare work on every core, with no loader around it. Each item is a count of what was done."""

import itertools
import os
import threading
from collections.abc import Callable, Iterator

import numpy as np

from .corpus import BATCH, Corpus, tokenizer
from .image_loaders import in_threads
from .photos import SIDE, Photos
from .rounds import Contender


def _limit(name: str, counts: Callable[[], Iterator[int]]) -> Contender:
    return Contender(f"Limit: {name}", counts, lambda counts: next(counts) and "", int)


def bare_decode(photos: Photos) -> Contender:
    def counts() -> Iterator[int]:
        from simplejpeg import decode_jpeg

        def decode(group: list[bytes]) -> int:
            return sum(decode_jpeg(encoded).size > 0 for encoded in group)

        files = [path.read_bytes() for path in photos.paths]
        return in_threads(decode, itertools.cycle([files[start : start + 16] for start in range(0, len(files), 16)]))

    return _limit("libjpeg-turbo's decode of whole photos", counts)


def bare_tokenizer(corpus: Corpus) -> Contender:
    def counts() -> Iterator[int]:
        os.environ["TOKENIZERS_PARALLELISM"] = "true"
        bare = tokenizer()
        for start in itertools.cycle(range(0, len(corpus.texts), 512)):
            yield len([each.ids for each in bare.encode_batch_fast(corpus.texts[start : start + 512])])

    return _limit("the bare tokenizer", counts)


def _memory_copy(record_bytes: int) -> Contender:
    records, own = 40_000_000 // record_bytes, threading.local()  # Enough to miss a core's own caches.

    def copy(_: int) -> int:
        if not hasattr(own, "buffers"):
            own.buffers = np.ones((2, records * record_bytes), np.uint8)
        np.copyto(*own.buffers)
        return records

    return _limit("a memory copy of the output", lambda: in_threads(copy, itertools.count()))


def image_copy() -> Contender:
    return _memory_copy(3 * SIDE * SIDE * 4)


def token_copy(corpus: Corpus) -> Contender:
    lengths = np.random.default_rng(0).permutation([len(row) for row in corpus.rows])
    return _memory_copy(int(2 * 8 * lengths.reshape(-1, BATCH).max(1).mean()))  # Padded int64 ids, and a mask.
