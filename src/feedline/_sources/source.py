"""The protocol that every format implements."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

from feedline._plan.keys import Ids
from feedline._plan.order import InBlocks
from feedline._records.needs import Needs

ROW_BITS = 32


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


class VersionedSource(Source):
    """A built-in source that can tell when its records change, so that what is worked out from them can be stored."""

    record_inputs: str | None = None
    """For messages: what decides its length and its fingerprint, if that is more than files."""

    only_copies = False
    """Whether `read` parses and fetches nothing, and only points into mapped files."""

    @abstractmethod
    def stamp(self) -> str:
        """Text that changes when any record may have: from names, options, sizes and times. It reads no record."""

    def lengths(self, field: str) -> tuple[Ids, str] | None:
        """Each record's length in this field and a digest of them all, if they are known without reading records."""

    def only(self, needs: Needs) -> "VersionedSource | None":
        """A source of just these fields of the same records, if that is cheaper to read or to stamp."""

    def prefetch(self, ids: Ids) -> None:
        """Starts fetching these records where they are remote, and does not wait."""

    @property
    def remote_bytes(self) -> float:
        """About what is fetched for a record. It is 0 for local data, which needs no `prefetch`."""
        return 0


class Narrowable(Source):
    """A source whose fields cost something to parse."""

    @abstractmethod
    def read(self, ids: Ids, needs: Needs | None = None) -> Sequence[Any]:
        """The records may lack the fields that are not needed."""


class BlockSource(VersionedSource, InBlocks):
    """Records that lie in blocks, the units that are fetched or unpacked whole: files, row groups or byte ranges."""

    @property
    @abstractmethod
    def random_access_cost(self) -> str | None:
        """Why single records are expensive to read at random, as in "a.jsonl.gz is compressed". It needs no index."""

    @abstractmethod
    def cache_bytes(self, blocks: int) -> int:
        """About how many bytes of the block cache this many open blocks take."""

    @abstractmethod
    def unindexed(self) -> "Unindexed":
        """The same blocks, for a stream."""


class Unindexed(Source):
    """Blocks whose records are not counted until they arrive. A record's number is `block << ROW_BITS | row`."""

    @property
    @abstractmethod
    def sizes(self) -> Ids:
        """Each block's stored bytes, known from a listing."""

    @abstractmethod
    def count(self, block: int) -> int:
        """Fetches the block and finds its records."""

    @abstractmethod
    def name(self, block: int) -> str:
        """Its file, ready to print."""

    @abstractmethod
    def cache_bytes(self, blocks: int) -> int:
        """About how many bytes of the block cache this many open blocks take."""

    def prefetch(self, ids: Ids) -> None:
        """Starts fetching the blocks of these records, and does not wait."""

    def __len__(self) -> int:
        return len(self.sizes) << ROW_BITS
