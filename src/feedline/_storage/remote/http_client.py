"""Web servers, through obstore."""

from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import unquote
from urllib.request import Request, urlopen

import obstore.store

from feedline._storage.remote.client import Object, RequestError
from feedline._storage.remote.obstore_client import NO_RANGES, ObstoreClient, object_of, with_header
from feedline._storage.remote.waiting import requested_pause
from feedline._storage.urls import Url, escape

_TIMEOUT_SECONDS = 10


class HttpClient(ObstoreClient):
    def __init__(self, url: Url, options: Mapping[str, Any]) -> None:
        if url.login:  # obstore would drop it.
            user, _, password = url.login.partition(":")
            basic = "Basic " + b64encode(unquote(f"{user}:{password}").encode()).decode()
            options = with_header(options, "authorization", basic)
        self._given = url
        super().__init__(self._address(""), options, "")
        self._store_at = lru_cache(maxsize=16)(lambda path: self._open(self._address(path), self._config))

    def stat(self, key: str) -> Object:
        try:  # A URL that is signed for GET refuses HEAD.
            return object_of(self._reply(key, range=(0, 1)).meta)
        except Exception as error:
            if not NO_RANGES.search(str(error)) and super().failure(error, key).status != 416:  # An empty file's.
                raise
        return object_of(self._reply(key).meta)

    def put(self, key: str, data: bytes) -> None:
        store, rest = self._find(key)
        store.put(rest, data, use_multipart=False)

    def failure(self, error: Exception, key: str) -> RequestError:
        failure = super().failure(error, key)
        if failure.status in (429, 503):
            failure.retry_after = self._requested_pause(key)
        return failure

    def _open(self, url: str, config: Mapping[str, Any]) -> Any:
        return obstore.store.HTTPStore.from_url(url, **config)

    def _reply(self, key: str, **options: Any) -> Any:
        store, rest = self._find(key)
        return store.get(rest, options=options)

    def _find(self, key: str) -> tuple[Any, str]:
        """A store and the key within it. obstore escapes keys in its own way, but sends a store's URL as it is."""
        base, rest = self._given.split_at_escapes(key)
        return self._store_at(base) if base else self._store, rest

    def _address(self, path: str) -> str:
        return f"{self._given.origin}/{path}" + (f"?{self._given.query}" if self._given.query else "")

    def _requested_pause(self, key: str) -> float | None:
        """obstore's errors have no headers, so this repeats the request, for one byte, to see them."""
        client = self._config["client_options"]
        if any(name.startswith("proxy") for name in client):  # It would go around the proxy.
            return None
        base, rest = self._given.split_at_escapes(key)
        with suppress(OSError, HTTPException, ValueError):
            request = Request(self._address(f"{base}/{escape(rest)}".strip("/")), headers={"range": "bytes=0-0"})
            for name, value in client.get("default_headers", {}).items():
                request.add_unredirected_header(name, value)  # Credentials must not follow to another host.
            try:
                urlopen(request, timeout=_TIMEOUT_SECONDS).close()
            except HTTPError as refusal:
                with refusal:
                    return requested_pause(dict(refusal.headers))
        return None
