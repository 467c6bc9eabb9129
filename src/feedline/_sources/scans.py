"""Where a block's records lie, found when the block arrives and kept in the block cache."""

from collections.abc import Sequence
from functools import partial
from itertools import repeat
from typing import NamedTuple

import numpy as np

from feedline._sources.formats.format import SPAN, VERSION, Block, Format, Span
from feedline._storage import block_cache
from feedline._storage.ranges import read_together

_COUNTS_BYTES = 16  # An entry is the spans, and then the counts.


class Counts(NamedTuple):
    records: int
    lines: int


def counts(format: Format, block: Block) -> Counts:
    return scanned(format, block, [])[0]


def scanned(format: Format, block: Block, rows: Sequence[int]) -> tuple[Counts, list[Span]]:
    """The block's counts and, if the format has them, the spans of those of these rising rows that exist."""
    key = "scan", VERSION, format.layout, block.file.identity, block.start, block.stop
    with block_cache.entry(key, partial(_scan, format, block)) as entry:
        end, size = entry.size - _COUNTS_BYTES, SPAN.itemsize
        is_one_run = len(rows) > 1 and rows == list(range(rows[0], rows[0] + len(rows)))
        runs = [(rows[0], len(rows))] if is_one_run else zip(rows, repeat(1))
        ranges = [(row * size, min((row + count) * size, end)) for row, count in runs if row * size < end]
        *spans, totals = read_together(entry, [*ranges, (end, entry.size)])
    return Counts(*np.frombuffer(totals, "<i8").tolist()), np.frombuffer(b"".join(spans), SPAN).tolist()


def _scan(format: Format, block: Block, sink: block_cache.Sink) -> None:
    totals = np.zeros(2, "<i8")
    for found in format.scan(block):
        totals += found.records, found.lines
        if len(found.spans):
            sink.write(found.spans.tobytes())
    sink.write(totals.tobytes())
