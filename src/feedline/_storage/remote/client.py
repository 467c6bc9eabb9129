"""The interface between a `Store` and a client library."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

from feedline._storage.ranges import Range


class Object(NamedTuple):
    key: str
    size: int
    version: str
    """Its ETag, else its time, else empty."""


class RequestError(Exception):
    """A failed request, with our own message: a library's may hold a signed URL or a token."""

    def __init__(self, status: int | None, reason: str) -> None:
        """`status` is HTTP's, or the nearest to it. It is None where no answer came."""
        super().__init__(status, reason)
        self.status, self.reason = status, reason


class Client(ABC):
    """A bucket's or host's client. Each call is one attempt. Keys are relative to the bucket or the host."""

    @abstractmethod
    def stat(self, key: str) -> Object | None:
        """The object's size and version, or None if it is a folder."""

    @abstractmethod
    def below(self, folder: str, after: str | None) -> Iterator[Object]:
        """The objects at any depth, page by page. It may leave out those up to `after`, where a listing broke off."""

    @abstractmethod
    def directly_in(self, folder: str) -> tuple[list[Object], list[str]]:
        """The objects, and the keys of the folders."""

    @abstractmethod
    def get(self, key: str, part: Range | None) -> tuple[memoryview, Object]:
        """The bytes, and the size and version of the object that they came from."""

    @abstractmethod
    def put(self, key: str, data: bytes) -> None: ...

    @abstractmethod
    def failure(self, error: Exception) -> RequestError:
        """What an exception from one of the other methods means."""
