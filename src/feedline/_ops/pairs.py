"""Operations that see each record together with a partner."""

from collections.abc import Iterable, Sequence
from typing import Any

from feedline._ops.operation import Operation
from feedline._plan.keys import Ids
from feedline._records.columns import View


class Pairing(Operation):
    """Its `apply` gets `Pairs`, and gives one record for each. Keys and `locate` count as `Pairs.records` does.

    The plan chooses the partners, so this works only in a dataset. It must be random, which keeps it out of
    stored passes.
    """


class Pairs(View[tuple[Any, Any]]):
    def __init__(self, records: Sequence[Any], partners: Ids) -> None:
        self.records = records
        """The first of each pair, and then the partners that are not among those."""
        self.partners = partners
        """For each pair, the index of its partner in `records`."""

    def __len__(self) -> int:
        return len(self.partners)

    def item(self, index: int) -> tuple[Any, Any]:
        return self.records[index], self.records[int(self.partners[index])]


def refuse_in_stream(operations: Iterable[Operation]) -> None:
    for operation in operations:
        if isinstance(operation, Pairing):
            raise ValueError(
                f"{operation.name} finds each record's partner in a dataset's planned order, and a stream has none.\n"
                "Leave out stream(). For data that is slow to read at random, use shuffle(window=...)."
            )
