"""Draws from keys that are not uniform. They are frozen, as those of `keys` are, so NumPy's generators are not used."""

import numpy as np
from numpy.typing import NDArray

from feedline._plan.keys import Keys, subkeys, uniform

_ATTEMPTS = 8  # Each succeeds 19 times in 20 or more.


def normal(keys: Keys, draws: int) -> NDArray[np.float64]:
    """Standard normal numbers, shaped (keys, draws), by the method of Box and Muller."""
    pairs = uniform(keys, 2 * draws)
    return np.asarray(np.sqrt(-2 * np.log1p(-pairs[:, ::2])) * np.cos(2 * np.pi * pairs[:, 1::2]))


def symmetric_beta(keys: Keys, alphas: NDArray[np.float64]) -> NDArray[np.float64]:
    """One number from Beta(alpha, alpha) for each key and its alpha."""
    first, second = _log_gamma(np.concatenate([subkeys(keys, 0), subkeys(keys, 1)]), np.tile(alphas, 2)).reshape(2, -1)
    return np.asarray(0.5 + 0.5 * np.tanh((first - second) / 2))


def _log_gamma(keys: Keys, shapes: NDArray[np.float64]) -> NDArray[np.float64]:
    """The logarithm of a gamma variate, since one of a small shape underflows.

    Marsaglia and Tsang's method draws for `shape + 1`, and a power of a uniform number brings that down to `shape`.
    """
    logs, z = np.log1p(-uniform(subkeys(keys, "accept"), _ATTEMPTS + 1)), normal(keys, _ATTEMPTS)
    d = shapes[:, None] + 2 / 3
    root = np.maximum(1 + z / np.sqrt(9 * d), 1e-9)
    log_cube = 3 * np.log(root)
    is_accepted = logs[:, 1:] < z * z / 2 + d * (1 - root * root * root + log_cube)
    return np.asarray(np.log(d[:, 0]) + log_cube[np.arange(len(keys)), is_accepted.argmax(1)] + logs[:, 0] / shapes)
