"""How many tokens each record of a dataset has."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar, cast

import numpy as np

from feedline._cache.measured import Measure, Measured
from feedline._cache.pass_work import Read
from feedline._cache.passes import Pass
from feedline._cache.plans import Plans, root_of
from feedline._ops.reader import Reader
from feedline._pickling import without_cached
from feedline._plan.keys import Ids
from feedline._plan.order import AsStored, Order
from feedline._storage.array_file import ArrayFile, ArrayWriter, Metadata
from feedline._text.fields import sequences_of

T = TypeVar("T", int, str)

LARGE_CORPUS = 1 << 20
"""Records. Below this, each process goes through all lengths in a moment, and need not store what it finds."""

_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class TokenCount(Measure):
    key: str

    @property
    def tag(self) -> str:
        return f"TokenCount(key={self.key!r})"

    def of(self, read: Read) -> Ids:
        return sequences_of(read.records, self.key, read.locate).lengths


class Lengths:
    """Each record's length: from the source if it can tell, else from a stored pass. A skipped record's is negative."""

    def __init__(self, reader: Reader, order: Order, key: str, verb: str) -> None:
        self.reader, self.order, self.key = reader, order, key
        self.stored_pass = Pass(reader, order, verb)
        self._measured = Measured(self.stored_pass, TokenCount(key))

    def __len__(self) -> int:
        return len(self.values)

    @property
    def values(self) -> Ids:
        """One length for each position of the order."""
        return self._found[0]

    @property
    def digest(self) -> str:
        return self._found[1]

    @cached_property
    def total(self) -> int:
        def add_up() -> int:
            return sum(int(np.maximum(lengths, 0).sum(dtype=np.int64)) for _, lengths in self.runs())

        return self._summary("total", self._found, add_up)

    @property
    def plans(self) -> Plans:
        return Plans(self.digest, root_of(self.reader))

    def locate(self, position: int) -> str:
        return self.reader.locate(self.stored_pass.picks(np.array([position])), 0)

    def runs(self) -> Iterator[tuple[int, Ids]]:
        """Slices of the lengths, each with its first position, so that arithmetic on them takes little memory."""
        return ((first, self.values[first : first + _AT_ONCE]) for first in range(0, len(self.values), _AT_ONCE))

    def derive(self, what: list[Any], build: Callable[[ArrayWriter], Metadata], task: str) -> ArrayFile:
        """Arrays that follow from the lengths and the JSON in `what`, built once and mapped by all."""
        return self.plans.build_once(what, build, task)

    def __getstate__(self) -> dict[str, Any]:
        return without_cached(self) | {"total": self.total} if "total" in vars(self) else without_cached(self)

    @cached_property
    def _found(self) -> tuple[Ids, str]:
        records, chain = self.reader.records, self.reader.chain
        is_unchanged = isinstance(self.order, AsStored) and chain.source_of(self.key) == self.key
        if not (is_unchanged and (found := records.lengths(self.key))):
            return self._measured.values, self._measured.digest
        if chain.only_names:
            return found
        from xxhash import xxh3_64_hexdigest

        # States hold the digest, so after any other operation it must be the one that a pass gives.
        digest = self._summary("digest", found, lambda: xxh3_64_hexdigest(np.ascontiguousarray(found[0], "<i4").data))
        return found[0], digest

    def _summary(self, name: str, found: tuple[Ids, str], compute: Callable[[], T]) -> T:
        """One value that follows from all the lengths. If they are many it is stored, so that one rank reads them."""
        values, digest = found
        if len(values) < LARGE_CORPUS:
            return compute()
        plans = Plans(digest, root_of(self.reader))
        file = plans.build_once([name], lambda _: {name: compute()}, f"finding the lengths' {name}")
        return cast(T, file.metadata[name])
