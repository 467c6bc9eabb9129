"""Every other scheme, through fsspec."""

import posixpath
from collections.abc import Iterator, Mapping
from typing import Any

import fsspec
from fsspec.caching import BaseCache
from fsspec.spec import AbstractBufferedFile

from feedline._storage.ranges import Range
from feedline._storage.remote.client import UNTRUSTED, Client, LastingError, Object, RequestError
from feedline._storage.remote.waiting import requested_pause

_VERSIONS = (
    "ETag",
    "etag",
    "blob_id",
    "sha",
    "mtime",
    "LastModified",
    "last_modified",
    "modify",
    "created",
    "xet_hash",
)


class FsspecClient(Client):
    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self._url = url
        self._system = fsspec.core.url_to_fs(f"{url}/", skip_instance_cache=True, **options)[0]

    def stat(self, key: str) -> Object | None:
        info = self._system.info(self._path(key))
        return None if info["type"] == "directory" else _object(key, info)

    def below(self, folder: str, after: str | None) -> Iterator[Object]:
        for info in self._system.find(self._path(folder), detail=True).values():
            yield _object(self._key(folder, info), info)

    def directly_in(self, folder: str) -> tuple[list[Object], list[str]]:
        found = [(self._key(folder, info), info) for info in self._system.ls(self._path(folder), detail=True)]
        objects = [_object(key, info) for key, info in found if info["type"] != "directory"]
        return objects, [key for key, info in found if info["type"] == "directory"]

    def get(self, key: str, part: Range | None) -> tuple[memoryview, Object]:
        path = self._path(key)
        data = self._read(path, *part) if part else self._system.cat_file(path)
        # The version is asked for afterwards, and not from a cached listing, so that a change during the read shows.
        for cached in (path, posixpath.dirname(path)):
            self._system.invalidate_cache(cached)
        return memoryview(data), _object(key, self._system.info(path))

    def put(self, key: str, data: bytes) -> None:
        self._system.pipe_file(self._path(key), data)

    def failure(self, error: Exception, key: str) -> RequestError:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            return LastingError(UNTRUSTED, "Check the host's name, or add its authority to the trusted certificates.")
        reply = getattr(error, "response", error)  # aiohttp's errors have a status and headers of their own.
        status = getattr(reply, "status_code", None) or getattr(error, "status", None)
        if isinstance(error, FileNotFoundError | NotADirectoryError | IsADirectoryError):
            status = 404
        elif isinstance(error, PermissionError):
            status = 403
        elif isinstance(error, ValueError | TypeError | NotImplementedError):
            status = 400
        if not isinstance(status, int):
            return RequestError(None, type(error).__name__)
        pause = requested_pause(getattr(reply, "headers", None) or {})
        return RequestError(status, f"{status} {type(error).__name__}", pause)

    def _read(self, path: str, start: int, stop: int) -> Any:
        if getattr(self._system.cat_file, "__func__", None) is not fsspec.AbstractFileSystem.cat_file:
            return self._system.cat_file(path, start=start, end=stop)
        with self._system.open(path, "rb") as file:
            if isinstance(file, AbstractBufferedFile):  # It would read megabytes ahead. Not all take `cache_type`.
                file.cache = BaseCache(file.blocksize, file.cache.fetcher, file.size)
            file.seek(start)
            return file.read(stop - start)

    def _path(self, key: str) -> str:
        return str(self._system._strip_protocol(f"{self._url}/{key}"))  # noqa: SLF001

    def _key(self, folder: str, info: Mapping[str, Any]) -> str:
        return f"{folder}/{info['name'].strip('/').removeprefix(self._path(folder).strip('/')).lstrip('/')}".strip("/")


def _object(key: str, info: Mapping[str, Any]) -> Object:
    version = next((info[name] for name in _VERSIONS if info.get(name)), "")
    return Object(key, info["size"], str(version.timestamp() if hasattr(version, "timestamp") else version))
