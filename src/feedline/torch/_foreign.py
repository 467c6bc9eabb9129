"""What the adapters need of batches that feedline does not plan."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any


class ForeignBatches(ABC):
    """Dicts of tensors, already sharded, with the same number on each rank and in each epoch. It cannot seek."""

    @abstractmethod
    def __iter__(self) -> Iterator[dict[str, Any]]: ...

    @abstractmethod
    def __len__(self) -> int: ...


def records_in(batch: dict[str, Any]) -> int:
    """The real records in a foreign batch, all of whose fields have one row a record."""
    return int(batch["valid"].sum()) if "valid" in batch else len(next(iter(batch.values())))
