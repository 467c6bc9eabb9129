"""The protocol that every format implements."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

from feedline._plan.keys import Ids


@runtime_checkable
class Source(Protocol):
    """Records that can be read by number. Subclass it, and pass an instance to `Dataset`.

    A source must pickle, and `read` may be called from several threads at once.
    """

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, ids: Ids) -> Sequence[Any]:
        """The records with these numbers, in this order. Numbers may repeat."""

    def locate(self, index: int) -> str:
        """Where a record lies, for errors and `explain`: a file, or a file and a line."""
        return f"record {index}"

    def fingerprint(self) -> str:
        """Text that changes when the numbering of the records does, and not when the data is mounted elsewhere."""
        return ""


class Stamped(Source):
    """A built-in source that can tell when its records change, so that what is worked out from them can be stored."""

    @abstractmethod
    def stamp(self) -> str:
        """Text that changes when any record may have: from names, options, sizes and times. It reads no record."""


class Blocked(Stamped):
    """Records that lie in blocks, the units that are fetched or unpacked whole: files, row groups or byte ranges."""

    @property
    @abstractmethod
    def obstacle(self) -> str | None:
        """Why single records are dear to read at random, as in "a.jsonl.gz is compressed". It needs no index."""

    @abstractmethod
    def block_starts(self) -> Ids:
        """The number of each block's first record, and last the length."""
