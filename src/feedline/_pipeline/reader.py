"""From picks to finished records."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from feedline._errors import DataError, printable
from feedline._pipeline.blame import blame
from feedline._pipeline.operation import Context, Operation
from feedline._plan.keys import record_keys
from feedline._plan.order import Picks
from feedline._sources.source import Source
from feedline._workers.workspace import Workspace


@dataclass(frozen=True)
class Reader:
    """A source and the operations on its records.

    Operations depend on nothing but a record and its key, so they commute with every order. That is why a dataset can
    keep the two apart, and plan without reading.
    """

    source: Source
    operations: tuple[Operation, ...] = ()
    seed: int = 0

    def read(self, picks: Picks, workspace: Workspace) -> Sequence[Any]:
        return self.apply(self.operations, self._from_source(picks), picks, workspace)

    def apply(
        self, operations: Sequence[Operation], records: Sequence[Any], picks: Picks, workspace: Workspace, on: str = ""
    ) -> Sequence[Any]:
        # Numbered by kind, so that adding a map or a rename leaves the crops of a later Decode as they were.
        numbers: Counter[str] = Counter()
        for operation in operations:
            kind = on + type(operation).__name__
            keys = partial(record_keys, self.seed, f"{kind}/{numbers[kind]}", picks.visits, picks.ids)
            records = operation._apply(records, Context(keys, partial(self.locate, picks), workspace))
            numbers[kind] += 1
        return records

    def locate(self, picks: Picks, index: int) -> str:
        return printable(self.source.locate(int(picks.ids[index])))

    def _from_source(self, picks: Picks) -> Sequence[Any]:
        try:
            records = self.source.read(picks.ids)
        except DataError:
            raise
        except Exception as error:
            if len(picks) == 1:
                blame(error, self.locate(picks, 0))
            else:
                for index in range(len(picks)):  # Reading is pure, so the record at fault fails again alone.
                    self._from_source(picks[index : index + 1])
            raise
        if len(records) != len(picks):
            raise DataError(
                f"{type(self.source).__name__}.read gave {len(records)} records for {len(picks)} numbers.\n"
                "Return one record for each number, in the order asked."
            )
        return records
