"""Which source stands at each position of a mix."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from math import gcd, lcm

import numpy as np

from feedline._plan.keys import Ids, derive
from feedline._plan.permutation import permute

_FINEST = 1 << 30  # Keeps the product of two weights within 64 bits.


def whole_weights(weights: Sequence[float]) -> list[int]:
    """Integers in the same proportion: exactly for simple fractions such as 0.3, else to one part in 2**30."""
    total = sum(map(Fraction, weights))
    shares = [Fraction(weight) / total for weight in weights]
    simple = [share.limit_denominator(1 << 20) for share in shares]
    scale = lcm(*(share.denominator for share in simple))
    if scale <= _FINEST and all(abs(a - b) < a * 1e-12 for a, b in zip(shares, simple, strict=True) if a):
        whole = [int(share * scale) for share in simple]
    else:
        whole = [max(round(share * _FINEST), int(share > 0)) for share in shares]
    return [weight // gcd(*whole) for weight in whole]


def deal(positions: Ids, weights: Sequence[int], lanes: int = 1) -> Iterator[tuple[int, Ids, Ids]]:
    """For each source: its number, the indexes in `positions` that it fills, and its own position for each.

    The heaviest source takes its rounded share of all positions, the next its share of the rest, and so on. So every
    prefix is within about a record of the weights, and any position costs O(sources). With lanes, each lane is dealt
    by itself and keeps to that lane of each source.
    """
    indexes, (nth, lane) = np.arange(len(positions)), np.divmod(positions, lanes)
    for source, weight, total in _heaviest_first(weights):
        rounding = _rounding(source, total, lanes)[lane]
        before = _share(nth, weight, total, rounding)
        its = _share(nth + 1, weight, total, rounding) > before
        if its.any():
            yield source, indexes[its], before[its] * lanes + lane[its]
        indexes, nth, lane = indexes[~its], (nth - before)[~its], lane[~its]


def counts(position: int, weights: Sequence[int], lanes: int = 1) -> list[int]:
    """Each source's next position after this many of the mix. With lanes, the lane furthest along decides."""
    found, left = [0] * len(weights), -((np.arange(lanes) - position) // lanes)
    for source, weight, total in _heaviest_first(weights):
        given = _share(left, weight, total, _rounding(source, total, lanes))
        found[source], left = int(given.max()) * lanes, left - given
    return found


def _rounding(source: int, total: int, lanes: int) -> Ids:
    """Each lane rounds at another point, or all would turn to the same source at once."""
    return np.asarray((2 * permute(np.arange(lanes), lanes, derive("mix", source)) + 1) * total // (2 * lanes))


def _heaviest_first(weights: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    total = sum(weights)
    for source in sorted(range(len(weights)), key=lambda source: -weights[source]):
        if weights[source]:
            yield source, weights[source], total
            total -= weights[source]


def _share(positions: Ids, weight: int, total: int, rounding: Ids) -> Ids:
    periods, rest = np.divmod(positions, total)
    return np.asarray(periods * weight + (rest * weight + rounding) // total)
