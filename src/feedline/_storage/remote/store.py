"""One bucket or host: retries and checks requests, and keeps credentials out of errors."""

import errno
import logging
import os
import random
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import count
from time import sleep
from typing import Any, TypeVar, cast

from feedline._errors import DataError, printable
from feedline._extras import require
from feedline._log import report
from feedline._storage import heartbeat
from feedline._storage.background import is_in_background
from feedline._storage.data_file import changed
from feedline._storage.memory_cache import MEMORY_BYTES, CacheEntry, MemoryCache
from feedline._storage.ranges import Range
from feedline._storage.remote.client import Client, Object, RequestError
from feedline._storage.urls import HTTP, Url, parse_url, scheme_of

T = TypeVar("T")

PAUSES = (0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 12.8, 20.0, 20.0, 20.0)

_PAUSES_IN_BACKGROUND = 3
_CLIENT_BYTES = MEMORY_BYTES // 64  # A nominal size, so that 64 clients are kept.
_AZURE = ("az", "azure", "abfs", "abfss", "adl")
_ENDPOINT_VARIABLES = {
    **dict.fromkeys(("s3", "s3a"), ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")),
    **dict.fromkeys(_AZURE, ("AZURE_STORAGE_ENDPOINT", "AZURE_ENDPOINT")),
    "gs": ("GOOGLE_BASE_URL",),
}
_jitter = random.SystemRandom()  # Users' functions draw from the global generator.


class StorageError(DataError, OSError):
    """A request failed. Also an I/O error, because no record is at fault and so `skip_errors` must not pass it."""

    errno = errno.EIO


class MissingError(StorageError):
    """There is no such object."""


class Store:
    """A bucket or host. It pickles with its credentials, for workers. Each process makes its own client."""

    def __init__(self, url: Url, options: Mapping[str, Any]) -> None:
        self.origin = url.origin
        self._url, self._options = url, options
        self._token = os.urandom(8)
        named = [value for name, value in options.items() if "endpoint" in name or name == "base_url"]
        named += map(os.environ.get, _ENDPOINT_VARIABLES.get(scheme_of(url.origin), ()))
        self.endpoint = next((str(parse_url(each)) for each in named if isinstance(each, str) and "://" in each), "")

    def __eq__(self, other: object) -> bool:
        """Only copies are equal, so that a cache never hands one source's credentials to another."""
        return isinstance(other, Store) and other._token == self._token

    def __hash__(self) -> int:
        return hash(self._token)

    def url(self, key: str) -> str:
        return f"{self.origin}/{key}" if key else self.origin

    def stat(self, key: str) -> Object | None:
        """The object's size and version, or None if there is no such object."""
        with suppress(MissingError):
            return self._with_retries(key, lambda client: client.stat(key)) if key else None
        return None

    def below(self, folder: str) -> list[Object]:
        """The objects at any depth. A listing that breaks off resumes where it was."""
        found: dict[str, Object] = {}

        def resume(client: Client) -> None:
            for each in client.below(folder, next(reversed(found), None)):
                found[each.key] = each

        try:
            self._with_retries(folder, resume, lambda: len(found))
        except MissingError:
            if found:
                raise
        return list(found.values())

    def directly_in(self, folder: str) -> tuple[list[Object], list[str]]:
        with suppress(MissingError):
            return self._with_retries(folder, lambda client: client.directly_in(folder))
        return [], []

    def get(self, key: str, part: Range | None = None, expected: Object | None = None) -> memoryview:
        """All of the bytes asked for, and of the `expected` size and version. An empty version matches any."""

        def get(client: Client) -> memoryview:
            data, found = client.get(key, part)
            if expected and (found.size != expected.size or expected.version not in (found.version, "")):
                raise RequestError(412, "it has changed")
            if len(data) != (found.size if part is None else part[1] - part[0]):
                raise RequestError(None, "the body was cut short")
            return data

        try:
            return self._with_retries(key, get)
        except MissingError:
            if expected is None:
                raise
        raise changed(self.url(key))

    def put(self, key: str, data: bytes) -> None:
        self._with_retries(key, lambda client: client.put(key, data))

    def _with_retries(self, key: str, request: Callable[[Client], T], progress: Callable[[], int] = int) -> T:
        """Retries with backoff, which restarts whenever `progress` has grown. A refusal renews credentials once."""
        allowed = PAUSES[: _PAUSES_IN_BACKGROUND if is_in_background() else None]
        pauses, reached, has_renewed = iter(allowed), 0, False
        for attempt in count(1):
            client = self._client()
            try:
                return request(client)
            except Exception as error:
                failure = error if isinstance(error, RequestError) else client.failure(error)
                status, reason = failure.status, failure.reason
            # Raised out here, an error has no context, which a traceback would print.
            if progress() > reached:
                pauses, reached, has_renewed = iter(allowed), progress(), False
            if status in (400, 401, 403) and not has_renewed:
                _clients.discard(self._token, client)
                has_renewed = True
            elif (status and status < 500 and status not in (408, 429)) or (pause := next(pauses, None)) is None:
                break
            else:
                level = logging.WARNING if pause > 3 else logging.DEBUG
                report(f"{printable(self.url(key))}: {reason} on attempt {attempt}. Trying again.", level)
                heartbeat.beat()
                sleep(pause * _jitter.uniform(0.5, 1))
        raise _error(self.url(key), status, reason, attempt)

    def _client(self) -> Client:
        loaded = sys.modules.get("feedline._storage.remote.obstore_client")
        if self._uses_obstore and getattr(loaded, "LOADED_IN", os.getpid()) != os.getpid():
            raise StorageError(
                f"{printable(self.origin)}: cannot be read in a fork of a process that has read remote data.\n"
                'Use feedline\'s Loader, or start workers with multiprocessing_context="spawn".'
            )
        try:
            return cast(Client, _clients.get(self._token, lambda: CacheEntry(self._connect(), _CLIENT_BYTES)).value)
        except RequestError as error:
            failure = _error(self.origin, error.status, error.reason, 1)
        except ImportError:
            raise
        except Exception as error:
            reason = str(error).partition("\n")[0]
            for secret in (self._url.login, self._url.query, *self._options.values()):
                reason = reason.replace(secret, "...") if isinstance(secret, str) and secret else reason
            failure = StorageError(
                f"{printable(self.origin)}: no client can be made ({printable(reason[:200])}).\n"
                "Correct the URL or storage_options=."
            )
        raise failure

    @property
    def _uses_obstore(self) -> bool:
        return scheme_of(self.origin) in (*_ENDPOINT_VARIABLES, *HTTP)

    def _connect(self) -> Client:
        _, _, login, query = self._url
        url = self.origin.replace("://", f"://{login}@" if login else "://") + (f"/?{query}" if query else "")
        require("obstore" if self._uses_obstore else "fsspec", "cloud")
        if self._uses_obstore:
            from feedline._storage.remote.obstore_client import ObstoreClient

            return ObstoreClient(url, self._options, self.endpoint)
        from feedline._storage.remote.fsspec_client import FsspecClient

        return FsspecClient(url, self._options)


def _error(url: str, status: int | None, reason: str, attempts: int) -> DataError:
    where = printable(url)
    if status in (404, 410):
        return MissingError(f"{where}: no such object ({reason}).\nRestore it, or correct its name.")
    if status in (412, 416):
        return changed(url)
    if status in (401, 403):
        return StorageError(
            f"{where}: access is refused ({reason}).\nCheck the credentials and what they allow. For a public bucket, "
            'pass storage_options={"skip_signature": True}.'
        )
    if status and status < 500 and status not in (408, 429):
        remedy = "Check the URL, the credentials, and the region and endpoint in storage_options=."
        return StorageError(f"{where}: the request is refused ({reason}).\n{remedy}")
    remedy = "Check the network and the endpoint, then resume from the last checkpoint."
    return StorageError(f"{where}: still failing after {attempts} attempts ({reason}).\n{remedy}")


_clients = MemoryCache()  # This process's latest clients, with their open connections.
os.register_at_fork(after_in_child=_clients.clear)
