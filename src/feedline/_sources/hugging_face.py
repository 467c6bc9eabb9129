"""Hugging Face datasets. A caller who has one has imported `datasets`, so this module never does."""

import copy
import json
import sys
from typing import Any

from feedline._plan.keys import Ids
from feedline._records.needs import Needs
from feedline._sources.source import VersionedSource


class HuggingFace(VersionedSource):
    """Rows equal `dataset[i]`."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = copy.copy(dataset)  # `set_format` and `set_transform` change a dataset in place.

    def __len__(self) -> int:
        return len(self._dataset)

    def read(self, ids: Ids) -> list[Any]:
        if self._dataset.format["type"] not in (None, "python"):
            # In a batch of arrays, one row's null turns its neighbours' integers into floats.
            return [self._dataset[index] for index in ids.tolist()]
        columns = self._dataset[ids.tolist()]
        return [{name: column[row] for name, column in columns.items()} for row in range(len(ids))]

    def only(self, needs: Needs) -> "HuggingFace | None":
        if needs.also or not needs.names.issubset(self._dataset.column_names):
            return None
        return HuggingFace(self._dataset.select_columns(sorted(needs.names)))

    def stamp(self) -> str:
        return json.dumps([self._dataset._fingerprint, len(self), self._dataset.format], default=str)  # noqa: SLF001


def is_plain_dataset(obj: Any) -> bool:
    """Whether it is a `datasets.Dataset` that runs none of its user's code. Raises for the library's other kinds."""
    if _is_a(obj, "DatasetDict") or _is_a(obj, "IterableDatasetDict"):
        raise TypeError(f"sequence takes one split, and this {type(obj).__name__} has {list(obj)}.\nPick one by name.")
    if _is_a(obj, "IterableDataset"):
        raise TypeError(
            "sequence needs a length and rows by number, and an IterableDataset has neither.\n"
            "Load it without streaming=True, or read its files with parquet() or jsonl()."
        )
    return _is_a(obj, "Dataset") and type(obj).__module__.startswith("datasets.") and obj.format["type"] != "custom"


def _is_a(obj: Any, name: str) -> bool:
    kind = getattr(sys.modules.get("datasets"), name, None)  # A user's own package may have this name too.
    return isinstance(kind, type) and isinstance(obj, kind) and hasattr(kind, "push_to_hub")
