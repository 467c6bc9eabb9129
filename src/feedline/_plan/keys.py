"""Keyed randomness from integer arithmetic alone.

Users' checkpoints depend on every bit of this file. NumPy's generators are avoided because their streams may change
between releases.
"""

from hashlib import blake2b

import numpy as np
from numpy.typing import NDArray

Ids = NDArray[np.int64]
Keys = NDArray[np.uint64]

ORDER_VERSION = 1

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


def derive(*parts: int | str) -> int:
    """A 64-bit key for `parts`. Hashed, because with `seed + epoch` two runs would share orders."""
    return int.from_bytes(blake2b("/".join(map(str, parts)).encode(), digest_size=8).digest(), "little")


def scramble(values: Keys) -> Keys:
    """SplitMix64's finaliser: a bijection in which each input bit reaches every output bit."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def record_keys(seed: int, purpose: str, epochs: Ids, ids: Ids) -> Keys:
    """One key for each record, which differs by seed, purpose, epoch and id."""
    by_epoch = scramble(np.uint64(derive(seed, purpose)) + epochs.astype(np.uint64) * _GOLDEN_RATIO)
    return scramble(by_epoch + ids.astype(np.uint64) * _GOLDEN_RATIO)


def subkeys(keys: Keys, *purpose: int | str) -> Keys:
    """Another key for each key, whose draws are independent of that key's and of other purposes'."""
    return scramble(keys ^ np.uint64(derive(*purpose)))


def random_bits(keys: Keys, draws: int) -> Keys:
    """The first `draws` random 64-bit numbers of each key, shaped (keys, draws)."""
    return scramble(keys[:, None] + np.arange(1, draws + 1, dtype=np.uint64) * _GOLDEN_RATIO)


def uniform(keys: Keys, draws: int) -> NDArray[np.float64]:
    """The first `draws` numbers in [0, 1) of each key, shaped (keys, draws)."""
    return (random_bits(keys, draws) >> np.uint64(11)).astype(np.float64) * 2.0**-53
