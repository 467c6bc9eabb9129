"""Which source stands at each position of a mix."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import lru_cache
from itertools import accumulate, islice
from math import gcd, lcm
from typing import NamedTuple

import numpy as np

from feedline._plan.keys import Ids, derive
from feedline._plan.order import by_value
from feedline._plan.permutation import permute

_FINEST = 1 << 30  # Keeps the product of two weights within 64 bits.
_FEW = 48  # Positions. For fewer, NumPy's cost for each call outweighs its speed.

Entries = tuple[tuple[int, tuple[int, ...]], ...]
"""A schedule: rising positions, each with the sources' weights from there on."""

Dealt = Iterator[tuple[int, Ids, Ids]]
"""For each source: its number, the indexes of the positions that it fills, and its own position for each."""


def whole_weights(weights: Sequence[float]) -> list[int]:
    """Integers in the same proportion: exactly for simple fractions such as 0.3, else to one part in 2**30."""
    ratios = [weight.as_integer_ratio() for weight in weights]
    common = lcm(*(below for _, below in ratios))
    exact = [above * (common // below) for above, below in ratios]
    total = sum(exact)
    whole = _if_simple(exact, total) or [max(round(Fraction(each * _FINEST, total)), int(each > 0)) for each in exact]
    divisor = gcd(*whole)
    return [weight // divisor for weight in whole]


def deal(positions: Ids, weights: Sequence[int], lanes: int = 1) -> Dealt:
    """The heaviest source takes its rounded share of all positions, the next its share of the rest, and so on.

    So every prefix is within about a record of the weights. A position costs one division for each source that it
    passes. With lanes, each lane is dealt by itself and keeps to that lane of each source.
    """
    turns = _turns(tuple(weights), lanes)
    indexes, (nth, lane) = np.arange(len(positions)), np.divmod(positions, lanes)
    turn = 0
    while len(indexes) > _FEW:
        weight = turns.weights[turn]
        before, rest = _share(nth, weight, turns.totals[turn], turns.roundings[turn][lane])
        its = rest + weight >= turns.totals[turn]
        if its.any():
            yield turns.sources[turn], indexes[its], before[its] * lanes + lane[its]
        indexes, nth, lane, turn = indexes[~its], (nth - before)[~its], lane[~its], turn + 1
    found: dict[int, list[tuple[int, int]]] = {}
    for index, left, number in zip(indexes.tolist(), nth.tolist(), lane.tolist(), strict=True):
        source, own = turns.taker(left, number, turn)
        found.setdefault(source, []).append((index, own * lanes + number))
    for source, pairs in found.items():
        places, own_positions = np.array(pairs, np.int64).T
        yield source, places, own_positions


def counts(position: int, weights: Sequence[int], lanes: int = 1) -> Ids:
    """How far each lane of each source has moved after this many positions of the mix, shaped (sources, lanes)."""
    found, left = np.zeros((len(weights), lanes), np.int64), -((np.arange(lanes) - position) // lanes)
    for source, weight, total, rounding in zip(*_turns(tuple(weights), lanes), strict=True):
        found[source] = _share(left, weight, total, rounding)[0]
        left = left - found[source]
    return found * lanes


class Dealer:
    """Deals by a schedule. At each entry every lane of every source goes on from where it was.

    An entry deals as if its weights had always held, and shifts the sources' positions to join up. If its pattern began
    afresh, a run of short entries would never come to the light sources.
    """

    def __init__(self, entries: Entries, lanes: int) -> None:
        self._entries, self._lanes = entries, lanes
        self._starts = np.array([start for start, _ in entries])
        self._shifts = {0: np.zeros((len(entries[0][1]), lanes), np.int64)}

    def sources(self, positions: Ids) -> Ids:
        """The source at each position. Unlike `deal`, it does not go through the earlier entries."""
        found = np.empty_like(positions)
        for entry, chosen in self._by_entry(positions):
            for source, indexes, _ in deal(positions[chosen], self._entries[entry][1], self._lanes):
                found[chosen[indexes]] = source
        return found

    def deal(self, positions: Ids) -> Dealt:
        for entry, chosen in self._by_entry(positions):
            for source, indexes, own in deal(positions[chosen], self._entries[entry][1], self._lanes):
                yield source, chosen[indexes], own + self._shift(entry)[source, own % self._lanes] if entry else own

    def counts(self, position: int) -> Ids:
        entry = int(self._starts.searchsorted(position, "right")) - 1
        return self._shift(entry) + counts(position, self._entries[entry][1], self._lanes)

    def _by_entry(self, positions: Ids) -> Iterator[tuple[int, Ids]]:
        return by_value(self._starts.searchsorted(positions, "right") - 1)

    def _shift(self, entry: int) -> Ids:
        for each in range(len(self._shifts), entry + 1):  # Threads that meet here store the same values.
            (_, before), (start, after) = self._entries[each - 1 : each + 1]
            change = counts(start, before, self._lanes) - counts(start, after, self._lanes)
            self._shifts[each] = self._shifts[each - 1] + change
        return self._shifts[entry]


def since(entries: Entries, start: int) -> Entries:
    """The schedule from this position on, which becomes its 0."""
    current = [weights for at, weights in entries if at <= start][-1]
    return (0, current), *((at - start, weights) for at, weights in entries if at > start)


class _Turns(NamedTuple):
    """The sources that have a weight, heaviest first. Each total is the sum of the weights from its source on."""

    sources: list[int]
    weights: list[int]
    totals: list[int]
    roundings: Ids
    """Shaped (turns, lanes). Each lane rounds at another point, or all would turn to the same source at once."""

    def taker(self, nth: int, lane: int, first: int) -> tuple[int, int]:
        """The source that takes the `nth` of the positions that a lane has left at turn `first`, and its count."""
        turns = zip(self.sources, self.weights, self.totals, self.roundings[:, lane].data, strict=True)
        for source, weight, total, rounding in islice(turns, first, None):
            before, rest = divmod(nth * weight + rounding, total)
            if rest + weight >= total:
                return source, before
            nth -= before
        raise AssertionError("The last source takes all that is left.")


@lru_cache(maxsize=64)
def _turns(weights: tuple[int, ...], lanes: int) -> _Turns:
    sources = sorted((source for source, weight in enumerate(weights) if weight), key=lambda source: -weights[source])
    heaviest = [weights[source] for source in sources]
    totals = list(accumulate(reversed(heaviest)))[::-1]
    roundings = (2 * _lane_orders(len(weights), lanes)[sources] + 1) * np.array(totals)[:, None] // (2 * lanes)
    return _Turns(sources, heaviest, totals, roundings)


@lru_cache(maxsize=16)
def _lane_orders(sources: int, lanes: int) -> Ids:
    return np.array([permute(np.arange(lanes), lanes, derive("mix", source)) for source in range(sources)])


def _share(positions: Ids, weight: int, total: int, rounding: Ids) -> tuple[Ids, Ids]:
    """`divmod(positions * weight + rounding, total)`, within 64 bits."""
    periods, rest = np.divmod(positions, total)
    share, rest = np.divmod(rest * weight + rounding, total)
    return periods * weight + share, rest


def _if_simple(weights: list[int], total: int) -> list[int] | None:
    """The shares of the total over their common denominator, if they are all simple fractions and that is small."""
    simple, scale = {}, 1
    for weight in set(weights):
        share = Fraction(weight, total)
        simple[weight] = near = share.limit_denominator(1 << 20)
        scale = lcm(scale, near.denominator)
        if scale > _FINEST or (share and not abs(share - near) < share * 1e-12):
            return None
    return [int(simple[weight] * scale) for weight in weights]
