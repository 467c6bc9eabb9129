"""Which source stands at each position of a mix."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from math import gcd, lcm

import numpy as np

from feedline._plan.keys import Ids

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


def deal(positions: Ids, weights: Sequence[int]) -> Iterator[tuple[int, Ids, Ids]]:
    """For each source: its number, the places in `positions` that are its, and how many it had given before each.

    The heaviest takes its rounded share of all positions, the next its share of the rest, and so on. So every prefix
    is within about a record of the weights, and any position costs O(sources).
    """
    places = np.arange(len(positions))
    for source, weight, total in _heaviest_first(weights):
        before = _share(positions, weight, total)
        its = _share(positions + 1, weight, total) > before
        if its.any():
            yield source, places[its], before[its]
        places, positions = places[~its], (positions - before)[~its]


def counts(position: int, weights: Sequence[int]) -> list[int]:
    """How many of the positions before this one each source has."""
    found = [0] * len(weights)
    for source, weight, total in _heaviest_first(weights):
        found[source] = (position * weight + total // 2) // total
        position -= found[source]
    return found


def _heaviest_first(weights: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    total = sum(weights)
    for source in sorted(range(len(weights)), key=lambda source: -weights[source]):
        if weights[source]:
            yield source, weights[source], total
            total -= weights[source]


def _share(positions: Ids, weight: int, total: int) -> Ids:
    periods, rest = np.divmod(positions, total)
    return np.asarray(periods * weight + (rest * weight + total // 2) // total)
