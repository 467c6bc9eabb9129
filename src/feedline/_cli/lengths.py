"""How long a sample's texts are in tokens, and how much padding each way of batching them costs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from feedline._cli.output import counted, histogram, table
from feedline._cli.reading import sample
from feedline._errors import DataError
from feedline._pipeline.sources import sequence
from feedline._sources.source import Source
from feedline._sources.tokens.files import FIELD
from feedline._storage.progress import Progress
from feedline._text.pad import Pad
from feedline._text.tokenize import Tokenize

_TOKENISED_AT_ONCE = 256


class TokenOptions(NamedTuple):
    tokenizer: str | None
    """None for records that are tokens already."""
    key: str
    max_tokens: int
    sample: int


@dataclass(frozen=True)
class Bin:
    low: int
    high: int
    """The most tokens of a record in it."""
    records: int


@dataclass(frozen=True)
class Lengths:
    sampled: int
    mean: float
    median: int
    longest: int
    histogram: list[Bin]
    max_tokens: int
    too_long: int
    batch_size: int
    """The records of a plain batch that holds about `max_tokens` real tokens."""
    padding: dict[str, float]
    """By method, the share of its batches that is padding."""

    def lines(self) -> Iterator[str]:
        yield (
            f"Tokens in {counted(self.sampled, 'sampled record')}: "
            f"mean {self.mean:,.1f}, median {self.median:,}, longest {self.longest:,}"
        )
        yield from histogram([(f"{bin.low:,}", f"{bin.high:,}", bin.records) for bin in self.histogram])
        calls = {
            "batch": f"batch({self.batch_size})",
            "batch_by_tokens": f"batch_by_tokens({self.max_tokens})",
            "pack": f'pack({self.max_tokens}, "whole")',
        }
        yield ""
        yield from table([("", "Padding"), *((calls[way], f"{share:.1%}") for way, share in self.padding.items())], [1])
        if self.too_long:
            yield f"Over {self.max_tokens:,} tokens, and taken as truncated: {counted(self.too_long, 'record')}"


def measure(source: Source, options: TokenOptions) -> Lengths:
    lengths = _token_counts(source, options)
    fitting = np.clip(lengths, 1, options.max_tokens)
    batch_size = max(1, round(options.max_tokens / fitting.mean()))
    # The real plans, over stand-ins of the same lengths.
    data = sequence([{"input_ids": np.ones(length, np.uint8)} for length in fitting.tolist()]).shuffle()
    ways = {
        "batch": data.batch(batch_size, collate=Pad(0)),
        "batch_by_tokens": data.batch_by_tokens(options.max_tokens),
        "pack": data.pack(options.max_tokens, "whole"),
    }
    padding = {way: 1 - int(fitting.sum()) / sum(item["input_ids"].size for item in ways[way]) for way in ways}
    return Lengths(
        sampled=len(lengths),
        mean=float(lengths.mean()),
        median=int(np.median(lengths)),
        longest=int(lengths.max()),
        histogram=_histogram(lengths),
        max_tokens=options.max_tokens,
        too_long=int((lengths > options.max_tokens).sum()),
        batch_size=batch_size,
        padding=padding,
    )


def _token_counts(source: Source, options: TokenOptions) -> Any:
    if options.tokenizer is None:
        return np.array([len(each[FIELD]) for each in sample(source, options.sample) if isinstance(each, Mapping)])
    tokenize, lengths, texts, names = Tokenize(options.tokenizer), list[int](), list[str](), dict[str, None]()

    def flush() -> None:
        lengths.extend(len(record["input_ids"]) for record in sequence(texts).map(tokenize))
        texts.clear()

    with Progress("tokenising a sample", options.sample) as progress:
        for done, record in enumerate(sample(source, options.sample), 1):
            fields = record if isinstance(record, Mapping) else {options.key: record}
            names |= {name: None for name, value in fields.items() if isinstance(value, str)}
            if isinstance(text := fields.get(options.key), str):
                texts.append(text.encode(errors="replace").decode())
            if len(texts) == _TOKENISED_AT_ONCE:
                flush()
                progress.update(done)
        flush()
    if not lengths:
        raise DataError(f"No sampled record has text in {options.key!r}.\nPass --key with one of {list(names)}.")
    return np.array(lengths)


def _histogram(lengths: Any) -> list[Bin]:
    """Bins that double in width, since text lengths have a long tail."""
    counts = np.bincount([length.bit_length() for length in lengths.tolist()]).tolist()
    first = int(lengths.min()).bit_length()
    return [Bin(1 << bits >> 1, (1 << bits) - 1, counts[bits]) for bits in range(first, len(counts))]
