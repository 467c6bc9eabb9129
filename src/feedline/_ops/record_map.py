"""Calling a built-in operation on one record, outside any pipeline."""

import random
from collections.abc import Mapping
from typing import Any

import numpy as np

from feedline._errors import THIS_RECORD, printable
from feedline._ops.operation import BuiltIn, Context
from feedline._storage.urls import without_credentials
from feedline._workers.workspace import Workspace


class RecordMap(BuiltIn):
    def __call__(self, record: Any, rng: np.random.Generator | None = None) -> Any:
        """One record, or one bare value, decoded. Random choices come from `rng`, else from the `random` module."""

        def keys() -> Any:
            key = random.getrandbits(64) if rng is None else rng.integers(2**64, dtype=np.uint64)
            return np.array([key], np.uint64)

        path = record.get("path") if isinstance(record, Mapping) else None
        context = Context(keys, lambda _: printable(without_credentials(str(path or THIS_RECORD))), Workspace())
        return self._operation().apply([record], context)[0]
