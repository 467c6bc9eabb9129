"""Noticing random generators that a user's function holds: each worker process gets a copy, and repeats its draws."""

import random
import sys

import numpy as np


class FunctionHolder:
    """Whatever is pickled after one of these, and before the next, belongs to its function."""

    def copied_generator_warning(self) -> str | None:
        """What to say if the function holds a generator. None if it is likely to seed that for each record."""
        raise NotImplementedError


def is_generator(value: object) -> bool:
    of_torch = getattr(sys.modules.get("torch"), "Generator", ())
    return isinstance(value, (random.Random, np.random.Generator, np.random.RandomState, of_torch))
