"""Every other scheme, through fsspec."""

from collections.abc import Iterator, Mapping
from typing import Any

import fsspec

from feedline._storage.ranges import Range
from feedline._storage.remote.client import Client, Object, RequestError

_VERSIONS = ("ETag", "etag", "blob_id", "sha", "mtime", "LastModified", "last_modified", "modify", "created")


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
        start, stop = part or (None, None)
        data = self._system.cat_file(self._path(key), start=start, end=stop)
        return memoryview(data), _object(key, self._system.info(self._path(key)))  # After, so that a change shows.

    def put(self, key: str, data: bytes) -> None:
        self._system.pipe_file(self._path(key), data)

    def failure(self, error: Exception) -> RequestError:
        status = getattr(getattr(error, "response", None), "status_code", None) or getattr(error, "status", None)
        if isinstance(error, FileNotFoundError | NotADirectoryError | IsADirectoryError):
            status = 404
        elif isinstance(error, PermissionError):
            status = 403
        elif isinstance(error, ValueError | TypeError | NotImplementedError):
            status = 400
        return RequestError(status if isinstance(status, int) else None, type(error).__name__)

    def _path(self, key: str) -> str:
        return str(self._system._strip_protocol(f"{self._url}/{key}"))  # noqa: SLF001

    def _key(self, folder: str, info: Mapping[str, Any]) -> str:
        return f"{folder}/{info['name'].strip('/').removeprefix(self._path(folder).strip('/')).lstrip('/')}".strip("/")


def _object(key: str, info: Mapping[str, Any]) -> Object:
    version = next((info[name] for name in _VERSIONS if info.get(name)), "")
    return Object(key, info["size"], str(version.timestamp() if hasattr(version, "timestamp") else version))
