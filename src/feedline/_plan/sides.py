"""An order for records with two lengths, in which neighbours are alike in both.

The longer side decides how many records fit in a micro-batch, so records are first grouped by it, in bands. Within a
band they are sorted by their lean: the ratio of their two lengths. Every other band runs backwards, so that a
micro-batch which spans two bands still holds records of one lean.

A thin band wastes little on the longer side. But it fills few micro-batches, and each of those then spans many leans.
So a band takes in buckets of lengths until the two wastes are about equal: one bucket in a large corpus, and several
in a stream's buffer.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline._plan.buckets import bucket_of
from feedline._plan.keys import Ids

_BAND_SIZE = 8  # A band's buckets times its micro-batches. From 4 to 16, the padding hardly changes.
_AT_ONCE = 1 << 18


def longer_and_lean(first: Ids, *others: Ids) -> tuple[NDArray[np.int32], NDArray[np.int16]]:
    """Of records with these padded widths. Several other sides count as one, as wide as the widest."""
    second = np.max(others, axis=0)
    return np.maximum(first, second).astype(np.int32), (bucket_of(first) - bucket_of(second)).astype(np.int16)


def bands(longer: NDArray[Any], lean: NDArray[Any], capacity: Callable[[int], int]) -> Iterator[Ids]:
    """The indexes of each band's records in order, from the longest band on. A `longer` of 0 leaves a record out."""
    buckets = np.zeros(len(longer), np.int16)
    for start in range(0, len(longer), _AT_ONCE):
        widths = longer[start : start + _AT_ONCE]
        buckets[start : start + _AT_ONCE] = (bucket_of(widths) + 1) * (widths > 0)
    top, direction = int(buckets.max(initial=0)), 1
    counts = np.bincount(buckets).tolist()
    while top:
        needed = _BAND_SIZE * capacity(int(longer[buckets == top].max()))
        low = next((low for low in range(top, 1, -1) if (top - low + 1) * sum(counts[low : top + 1]) >= needed), 1)
        members = np.flatnonzero((low <= buckets) & (buckets <= top))
        yield members[np.argsort(direction * lean[members], kind="stable")]
        top, direction = next((below for below in range(low - 1, 0, -1) if counts[below]), 0), -direction
