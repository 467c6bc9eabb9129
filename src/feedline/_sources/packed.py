"""A long list as two arrays, which worker processes share where they would each copy the list."""

import io
import pickle
from array import array
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from feedline._records.columns import View

_EVERYWHERE = frozenset({"builtins", "collections", "datetime", "numpy", "pathlib"})


class Packed(View[Any]):
    """A list of separately pickled items. The bytes pass between a job's own processes, and are never stored."""

    def __init__(self, data: NDArray[np.uint8], offsets: NDArray[np.int64]) -> None:
        self._data = data
        self._offsets = offsets

    @classmethod
    def of(cls, items: Sequence[Any]) -> Self | None:
        """Packs the items. None unless they are plain data, since a worker may not be able to import other classes."""
        file, offsets = io.BytesIO(), array("q", [0])
        pickler = _PlainPickler(file, protocol=5)
        try:
            for item in items:
                pickler.dump(item)
                pickler.clear_memo()
                offsets.append(file.tell())
        except (pickle.PicklingError, TypeError):
            return None
        return cls(np.frombuffer(file.getbuffer(), np.uint8), np.frombuffer(offsets, np.int64))

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def item(self, index: int) -> Any:
        return pickle.loads(self._data[self._offsets[index] : self._offsets[index + 1]].data)


class _PlainPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        named = value if callable(value) else type(value)
        if (getattr(named, "__module__", None) or "").partition(".")[0] not in _EVERYWHERE:
            raise pickle.PicklingError
        return NotImplemented
