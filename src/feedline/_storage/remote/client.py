"""The interface between a `Store` and a client library."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from feedline._storage.ranges import Range

UNTRUSTED = "the server's certificate is not trusted"


class Object(NamedTuple):
    key: str
    size: int
    version: str
    """Its ETag, else its time, else empty."""


class RequestError(Exception):
    """A failed request, with our own message: a library's may hold a signed URL or a token."""

    def __init__(self, status: int | None, reason: str, retry_after: float | None = None) -> None:
        """`status` is HTTP's, or the nearest to it, and None where no answer came. `retry_after` is in seconds."""
        super().__init__(status, reason)
        self.status, self.reason, self.retry_after = status, reason, retry_after

    @property
    def is_rate_limit(self) -> bool:
        return self.status == 429 or (self.status == 503 and self.retry_after is not None)

    @property
    def is_transient(self) -> bool:
        return self.status is None or self.status in (408, 429) or (self.status >= 500 and self.status != 501)


class CredentialsError(RequestError):
    """Credentials could not be fetched, so no request was sent."""

    def __init__(self, reason: str) -> None:
        super().__init__(None, reason)


class LastingError(RequestError):
    """A fault that has no status, and that another attempt would meet again."""

    is_transient = False

    def __init__(self, reason: str, remedy: str) -> None:
        super().__init__(None, reason)
        self.remedy = remedy


class Client(ABC):
    """A bucket's or host's client. Each call is one attempt. Keys are relative to the bucket or the host."""

    def pin(self, key: str) -> None:
        """Fixes the revision that `key` is read at from now on, if its storage has revisions."""
        return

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
    def failure(self, error: Exception, key: str) -> RequestError:
        """What an exception from one of the other methods means."""


def given_settings(options: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """What obstore is told by the options, else by the variables with this prefix. Names lose the prefix."""
    variables = [(name, value) for name, value in os.environ.items() if name.startswith(prefix.upper())]
    return {name.lower().removeprefix(prefix): value for name, value in (*variables, *options.items()) if value}
