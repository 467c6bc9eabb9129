"""S3, Google Cloud Storage, Azure and HTTP, through obstore."""

import os
import re
from base64 import b64encode
from collections.abc import Iterator, Mapping
from http import HTTPStatus
from typing import Any
from urllib.parse import unquote

import obstore.store

from feedline._storage.ranges import CHUNK_BYTES, Range
from feedline._storage.remote.aws import with_profile
from feedline._storage.remote.client import Client, Object, RequestError
from feedline._storage.urls import HTTP, parse_url, scheme_of

_TIMEOUTS = {"connect_timeout": "10s", "read_timeout": "20s", "timeout": "1h"}
_STATUSES = {"FileNotFoundError": 404, "PermissionDeniedError": 403, "UnauthenticatedError": 401, "ValueError": 400}
_STATUS = re.compile(r"status code: (\d{3})|status: (\d{3})")
_CODE = re.compile(r"<Code>([A-Za-z]{1,60})</Code>")
_CAUSES = re.compile(r"timed ?out|connection (?:refused|reset)|dns error|certificate|credential|token|body", re.I)
_NO_RANGES = re.compile(r"non-partial response|Range request not supported", re.IGNORECASE)


class ObstoreClient(Client):
    def __init__(self, url: str, options: Mapping[str, Any], endpoint: str) -> None:
        """`url` is the bucket or the host, with any credentials that it was given."""
        self._is_http = scheme_of(url) in HTTP
        config = with_profile(options) if scheme_of(url) in ("s3", "s3a") else dict(options)
        is_plain = any(str(each).startswith("http://") for each in (url, endpoint, config.get("endpoint")))
        client: dict[str, Any] = (
            _TIMEOUTS | ({"allow_http": True} if is_plain else {}) | config.pop("client_options", {})
        )
        if self._is_http and (login := parse_url(url).login):  # obstore would drop it.
            user, _, password = login.partition(":")
            basic = "Basic " + b64encode(unquote(f"{user}:{password}").encode()).decode()
            client["default_headers"] = {"authorization": basic, **client.get("default_headers", {})}
        # The store retries by itself, also what obstore would not: expired tokens, and bodies that break off.
        config = {"retry_config": {"max_retries": 0}, "client_options": client} | config
        make: Any = obstore.store.HTTPStore.from_url if self._is_http else obstore.store.from_url
        self._store = make(url, **config)

    def stat(self, key: str) -> Object:
        if not self._is_http:
            return _object(self._store.head(key))
        try:  # A URL that is signed for GET refuses HEAD.
            return _object(self._store.get(key, options={"range": (0, 1)}).meta)
        except Exception as error:
            if not _NO_RANGES.search(str(error)) and self.failure(error).status != 416:  # Which an empty file gives.
                raise
        return _object(self._store.get(key).meta)

    def below(self, folder: str, after: str | None) -> Iterator[Object]:
        for page in self._store.list(folder or None, offset=after, chunk_size=1000):
            yield from map(_object, page)

    def directly_in(self, folder: str) -> tuple[list[Object], list[str]]:
        found = self._store.list_with_delimiter(folder or None)
        return list(map(_object, found["objects"])), list(found["common_prefixes"])

    def get(self, key: str, part: Range | None) -> tuple[memoryview, Object]:
        try:
            reply = self._store.get(key, options={"range": part} if part else {})
        except Exception as error:
            if part is None or not _NO_RANGES.search(str(error)):
                raise
            return self._get_without_ranges(key, *part)
        found = _object(reply.meta)
        return memoryview(reply.bytes()), found

    def put(self, key: str, data: bytes) -> None:
        self._store.put(key, data, use_multipart=False)

    def failure(self, error: Exception) -> RequestError:
        text, kind = str(error), type(error).__name__
        if "redirect without LOCATION" in text:
            return RequestError(301, "the bucket is in another region")
        if kind == "InvalidPathError" or "Could not parse path" in text:
            return RequestError(400, "a name has an empty part, a part that is only dots, or a control character")
        stated = _STATUS.search(text)
        if status := int(stated[1] or stated[2]) if stated else _STATUSES.get(kind):
            phrase = next((known.phrase for known in HTTPStatus if known == status), "")
            return RequestError(status, f"{status} {code[1] if (code := _CODE.search(text)) else phrase}".strip())
        causes = dict.fromkeys(cause.lower() for cause in _CAUSES.findall(re.sub(r"\w+://\S+", "", text)))
        return RequestError(None, f"{kind}: {', '.join(causes)}" if causes else kind)

    def _get_without_ranges(self, key: str, start: int, stop: int) -> tuple[memoryview, Object]:
        reply = self._store.get(key)
        found, data, position = _object(reply.meta), bytearray(), 0
        for chunk in reply.stream(CHUNK_BYTES):
            data += chunk[max(start - position, 0) : stop - position]
            if (position := position + len(chunk)) >= stop:
                break
        return memoryview(data), found


def _object(meta: Mapping[str, Any]) -> Object:
    # Azure quotes an ETag in a header, and not in a listing. A missing time is given as 1970.
    tag, seconds = (meta["e_tag"] or "").removeprefix("W/").strip('"'), int(meta["last_modified"].timestamp())
    return Object(meta["path"], meta["size"], tag or str(seconds or ""))


LOADED_IN = os.getpid()
"""The importing process. obstore's threads do not survive a fork, so a request in a child would hang."""
