"""Keyed permutations of any size, evaluated at any position without a table."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from feedline._plan.keys import Ids, Keys, derive, random_bits, scramble

_ROUNDS = 6
SORTED_UP_TO = 4096  # A Feistel network over a few bits is far from uniform, so small sizes sort hashes instead.
_SWAP_ROUNDS = 20
_LOW_BITS = (1 << 56) - 1  # For a pivot. The high bits of the same number go into the hash.


def permute(positions: Ids, size: int, key: int) -> Ids:
    """The values at `positions` of the permutation of `range(size)` that `key` picks. Costs O(positions)."""
    if size <= SORTED_UP_TO:
        return _table(size, key)[positions]
    _walk(values := positions.astype(np.int64, order="C"), size, round_keys(key))
    return values


def permute_each(positions: Ids, sizes: Ids, keys: Keys) -> Ids:
    """As `permute`, but each position has a size and a key of its own, and the permutations are other ones.

    It is the swap-or-not shuffle of Hoang, Morris and Rogaway, which needs no table even for a size of 2: each round
    pairs the values off around a random pivot, and a hash of the pair says whether they swap.
    """
    bits = np.ascontiguousarray(random_bits(keys, 2 * _SWAP_ROUNDS).T).view(np.int64)
    salts, factors = bits[:_SWAP_ROUNDS], bits[_SWAP_ROUNDS:]
    for pivot, salt, factor in zip((salts & _LOW_BITS) % sizes, salts, factors, strict=True):
        partners = pivot - positions
        partners += sizes * (partners < 0)
        positions = np.where(np.maximum(positions, partners) * factor + salt < 0, partners, positions)
    return positions


def walk_with_numpy(values: Ids, size: int, keys: Sequence[int], /) -> None:
    """The native `walk`, for an installation without a compiler."""
    values[:] = _network(values.view(np.uint64), size, keys)
    # The network permutes the next power of two. Walking each cycle until it is back in range keeps it a bijection.
    outside = np.flatnonzero(values >= size)
    while outside.size:
        values[outside] = _network(values[outside].view(np.uint64), size, keys)
        outside = outside[values[outside] >= size]


@lru_cache(maxsize=64)
def _table(size: int, key: int) -> Ids:
    hashes = scramble(scramble(np.arange(size, dtype=np.uint64)) ^ np.uint64(key))
    return np.argsort(hashes).astype(np.int64)  # No two hashes are equal, so every method of sorting agrees.


@lru_cache(maxsize=256)
def round_keys(key: int) -> tuple[int, ...]:
    return tuple(derive(key, "round", number) for number in range(_ROUNDS))


def _network(values: Keys, size: int, keys: Sequence[int]) -> Keys:
    bits = (size - 1).bit_length()
    low_bits, high_bits = bits // 2, bits - bits // 2
    high, low = values >> np.uint64(low_bits), values & np.uint64((1 << low_bits) - 1)
    for round_key in map(np.uint64, keys):
        high, low = low, high ^ (scramble(low ^ round_key) >> np.uint64(64 - high_bits))
        high_bits, low_bits = low_bits, high_bits
    return np.asarray((high << np.uint64(low_bits)) | low)


try:
    from feedline._plan import _feistel
except ImportError:
    _walk = walk_with_numpy
else:
    _walk = _feistel.walk
