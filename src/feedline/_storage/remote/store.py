"""One bucket or host: retries and checks requests, and keeps credentials out of errors."""

import logging
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import count
from typing import Any, TypeVar, cast

from feedline._errors import printable
from feedline._extras import require
from feedline._log import report
from feedline._storage.background import is_in_background
from feedline._storage.data_file import changed
from feedline._storage.memory_cache import MEMORY_BYTES, CacheEntry, MemoryCache
from feedline._storage.ranges import Range
from feedline._storage.remote.aws import with_profile
from feedline._storage.remote.client import Client, CredentialsError, Object, RequestError
from feedline._storage.remote.errors import MissingError, StorageError, error_for
from feedline._storage.remote.google import with_default_credentials
from feedline._storage.remote.waiting import WORTH_A_WARNING, jittered, rate_limit_of, sleep
from feedline._storage.urls import HTTP, Url, parse_url, scheme_of

T = TypeVar("T")

PAUSES = (0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 12.8, 20.0, 20.0, 20.0)

_FEW_PAUSES = 3  # For a prefetch, and for credentials that have never worked.
_CLIENT_BYTES = MEMORY_BYTES // 64  # A nominal size, so that 64 clients are kept.
_AZURE = ("az", "azure", "abfs", "abfss", "adl")
_ENDPOINT_VARIABLES = {
    **dict.fromkeys(("s3", "s3a"), ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")),
    **dict.fromkeys(_AZURE, ("AZURE_STORAGE_ENDPOINT", "AZURE_ENDPOINT")),
    "gs": ("GOOGLE_BASE_URL",),
}


class Store:
    """A bucket or host. It pickles with its credentials and pinned commits. Each process makes its own client."""

    def __init__(self, url: Url, options: Mapping[str, Any]) -> None:
        self.origin = url.origin
        self._url, self._options = url, options
        self._token = os.urandom(8)
        self._commits: list[Any] = []
        self._has_answered = False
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

    def pin(self, key: str) -> None:
        """If `key` is on a branch, this store and its copies read that repository at its present commit from now on."""
        if scheme_of(self.origin) == "hf":
            self._with_retries(key, lambda client: client.pin(key))

    @property
    def commits(self) -> list[str]:
        return [commit.sha for commit in self._commits]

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

    def has_any_below(self, folder: str) -> bool:
        with suppress(MissingError):
            return self._with_retries(
                folder, lambda client: any(each.key.startswith(f"{folder}/") for each in client.below(folder, None))
            )
        return False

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
        allowed = PAUSES[: _FEW_PAUSES if is_in_background() else None]
        pauses, reached, has_renewed, waited = iter(allowed), 0, False, 0.0
        limit = rate_limit_of(self.origin, self.endpoint)
        for attempt in count(1):
            left = limit.seconds_left
            if left > (WORTH_A_WARNING if attempt <= _FEW_PAUSES else 0) and is_in_background():  # Its reader waits.
                raise error_for(self.url(key), RequestError(429, "429"), attempt)
            if left > 0:
                sleep(left)
                waited += left
            client = None
            try:
                result = request(client := self._client())
            except RequestError as error:
                failure = error
            except Exception as error:
                if client is None:
                    raise
                failure = client.failure(error, key)
            else:
                self._has_answered = True
                limit.note_success()
                return result
            if progress() > reached:
                pauses, reached, has_renewed, waited = iter(allowed), progress(), False, 0.0
                limit.note_success()
            if isinstance(failure, CredentialsError) and not self._has_answered and attempt > _FEW_PAUSES:
                break
            if failure.is_rate_limit:
                if not limit.note_refusal(failure.reason, failure.retry_after, waited):
                    break
            elif failure.status in (400, 401, 403) and not has_renewed:
                _clients.discard(self._token, client)
                has_renewed = True
            elif not failure.is_transient or (pause := next(pauses, None)) is None:
                break
            else:
                level = logging.WARNING if pause > WORTH_A_WARNING else logging.DEBUG
                report(f"{printable(self.url(key))}: {failure.reason} on attempt {attempt}. Trying again.", level)
                sleep(jittered(pause))
        raise error_for(self.url(key), failure, attempt)  # Out here it has no context, which a traceback would print.

    def _client(self) -> Client:
        loaded = sys.modules.get("feedline._storage.remote.obstore_client")
        if self._uses_obstore and getattr(loaded, "LOADED_IN", os.getpid()) != os.getpid():
            raise StorageError(
                f"{printable(self.origin)}: cannot be read in a fork of a process that has read remote data.\n"
                'Use feedline\'s Loader, or start workers with multiprocessing_context="spawn".'
            )
        try:
            return cast(Client, _clients.get(self._token, lambda: CacheEntry(self._connect(), _CLIENT_BYTES)).value)
        except (RequestError, ImportError):
            raise
        except (ConnectionError, TimeoutError) as error:
            raise RequestError(None, type(error).__name__) from None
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
        scheme, login, options = scheme_of(self.origin), self._url.login, self._options
        url = self.origin.replace("://", f"://{login}@" if login else "://")
        require("obstore" if self._uses_obstore else "fsspec", "cloud")
        if scheme in HTTP:
            from feedline._storage.remote.http_client import HttpClient

            return HttpClient(self._url, options)
        if self._uses_obstore:
            from feedline._storage.remote.obstore_client import GoogleClient, ObstoreClient

            if scheme == "gs":
                return GoogleClient(url, with_default_credentials(options), self.endpoint)
            return ObstoreClient(url, options if scheme in _AZURE else with_profile(options), self.endpoint)
        if scheme == "hf":
            require("huggingface_hub", "hf")
            from feedline._storage.remote.hub_client import HubClient

            return HubClient(url, options, self._commits)
        from feedline._storage.remote.fsspec_client import FsspecClient

        return FsspecClient(url, options)


_clients = MemoryCache()  # This process's latest clients, with their open connections.
os.register_at_fork(after_in_child=_clients.clear)
