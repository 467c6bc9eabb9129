"""S3, Google Cloud Storage and Azure, through obstore."""

import os
import re
from collections.abc import Iterator, Mapping
from http import HTTPStatus
from typing import Any

import obstore.store

from feedline._storage.ranges import CHUNK_BYTES, Range
from feedline._storage.remote.client import UNTRUSTED, Client, CredentialsError, LastingError, Object, RequestError

NO_RANGES = re.compile(r"non-partial response|Range request not supported", re.IGNORECASE)

_TIMEOUTS = {"connect_timeout": "10s", "read_timeout": "20s", "timeout": "1h"}
_STATUSES = {"FileNotFoundError": 404, "PermissionDeniedError": 403, "UnauthenticatedError": 401, "ValueError": 400}
_STATUS = re.compile(r"status code: (\d{3})|status: (\d{3})")
_CODE = re.compile(r"<Code>([A-Za-z]{1,60})</Code>")
_CAUSES = re.compile(r"timed ?out|connection (?:refused|reset)|dns error|certificate|credential|token|body", re.I)
_PROVIDER = re.compile(r"External \w+ credential provider: (\w+)")
_NO_LENGTH = "MissingContentLength"
_ELSEWHERE = "Download the file, or serve it from a bucket or a plain file server."
_LASTING = {
    _NO_LENGTH: ("the reply has no Content-Length, as when a server compresses or generates it", _ELSEWHERE),
    r"Invalid(Content(Disposition|Encoding|Language|Type)|CacheControl|Metadata)|BadHeader": (
        "a header of the reply, such as Content-Disposition, is not ASCII",
        "Percent-encode the header, or download the file.",
    ),
    r"MissingEtag|(Missing|Invalid)LastModified": ("the reply has no valid ETag or Last-Modified", _ELSEWHERE),
    r"(No|Parse|Invalid)ContentRange|UnexpectedRange": ("the reply's Content-Range is missing or wrong", _ELSEWHERE),
    r"TooManyRedirects": ("the server redirects in a loop", "Check the URL and the credentials."),
    r"InvalidCertificate": (UNTRUSTED, "Check the host's name, or set root_certificate in client_options."),
}
"""Faults that no retry cures, by the names in obstore's errors."""


class ObstoreClient(Client):
    def __init__(self, url: str, options: Mapping[str, Any], endpoint: str) -> None:
        """`url` is the bucket or the host, with any credentials that it was given."""
        is_plain = any(str(each).startswith("http://") for each in (url, endpoint, options.get("endpoint")))
        client = _TIMEOUTS | ({"allow_http": True} if is_plain else {}) | options.get("client_options", {})
        self._url = url
        # The store retries by itself, also what obstore would not: expired tokens, and bodies that break off.
        self._config: dict[str, Any] = {"retry_config": {"max_retries": 0}, **options, "client_options": client}
        self._store = self._open(url, self._config)

    def stat(self, key: str) -> Object:
        return object_of(self._reply(key, head=True).meta)

    def below(self, folder: str, after: str | None) -> Iterator[Object]:
        for page in self._store.list(folder or None, offset=after, chunk_size=1000):
            yield from map(object_of, page)

    def directly_in(self, folder: str) -> tuple[list[Object], list[str]]:
        found = self._store.list_with_delimiter(folder or None)
        return list(map(object_of, found["objects"])), list(found["common_prefixes"])

    def get(self, key: str, part: Range | None) -> tuple[memoryview, Object]:
        try:
            reply = self._reply(key, range=part) if part else self._reply(key)
        except Exception as error:
            if part is None or not NO_RANGES.search(str(error)):
                raise
            return self._get_without_ranges(key, *part)
        found = object_of(reply.meta)
        return memoryview(reply.bytes()), found

    def put(self, key: str, data: bytes) -> None:
        self._store.put(key, data, use_multipart=False)

    def failure(self, error: Exception, key: str) -> RequestError:
        text, kind = str(error), type(error).__name__
        if provider := _PROVIDER.search(text):
            return CredentialsError(provider[1])
        if "redirect without LOCATION" in text:
            return RequestError(301, "the bucket is in another region")
        if kind == "InvalidPathError" or "Could not parse path" in text:
            return RequestError(400, "a name has an empty part, a part that is only dots, or a control character")
        stated = _STATUS.search(text)
        if status := int(stated[1] or stated[2]) if stated else _STATUSES.get(kind):
            phrase = next((known.phrase for known in HTTPStatus if known == status), "")
            return RequestError(status, f"{status} {code[1] if (code := _CODE.search(text)) else phrase}".strip())
        text = re.sub(r"\w+://\S+", "", text)
        if lasting := next((fault for names, fault in _LASTING.items() if re.search(names, text)), None):
            return LastingError(*lasting)
        causes = dict.fromkeys(cause.lower() for cause in _CAUSES.findall(text))
        return RequestError(None, f"{kind}: {', '.join(causes)}" if causes else kind)

    def _open(self, url: str, config: Mapping[str, Any]) -> Any:
        return obstore.store.from_url(url, **config)

    def _reply(self, key: str, **options: Any) -> Any:
        return self._store.get(key, options=options)

    def _get_without_ranges(self, key: str, start: int, stop: int) -> tuple[memoryview, Object]:
        reply = self._reply(key)
        found, data, position = object_of(reply.meta), bytearray(), 0
        for chunk in reply.stream(CHUNK_BYTES):
            data += chunk[max(start - position, 0) : stop - position]
            if (position := position + len(chunk)) >= stop:
                break
        return memoryview(data), found


class GoogleClient(ObstoreClient):
    """Reads an object with `Content-Encoding: gzip` as it is stored. Google unpacks it unless gzip is accepted."""

    _accepting_gzip: Any = None

    def _reply(self, key: str, **options: Any) -> Any:
        if self._accepting_gzip is None:
            try:
                return super()._reply(key, **options)
            except Exception as error:
                if _NO_LENGTH not in str(error):
                    raise
            # A store of its own, since obstore could not unpack a listing.
            self._accepting_gzip = self._open(self._url, with_header(self._config, "accept-encoding", "gzip"))
        return self._accepting_gzip.get(key, options=options)


def with_header(options: Mapping[str, Any], name: str, value: str) -> dict[str, Any]:
    client = options.get("client_options", {})
    return {
        **options,
        "client_options": client | {"default_headers": {name: value, **client.get("default_headers", {})}},
    }


def object_of(meta: Mapping[str, Any]) -> Object:
    # Azure quotes an ETag in a header, and not in a listing. A missing time is given as 1970.
    tag, seconds = (meta["e_tag"] or "").removeprefix("W/").strip('"'), int(meta["last_modified"].timestamp())
    return Object(meta["path"], meta["size"], tag or str(seconds or ""))


LOADED_IN = os.getpid()
"""The importing process. obstore's threads do not survive a fork, so a request in a child would hang."""
