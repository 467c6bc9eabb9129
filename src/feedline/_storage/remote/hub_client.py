"""Repositories on the Hugging Face Hub, each read at one commit.

Requests go through huggingface_hub's session, but not its file system: that follows a branch, and sleeps through rate
limits where nothing can watch or interrupt it.
"""

import logging
import threading
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple, cast
from urllib.parse import quote

from huggingface_hub import HfApi, constants, get_session, hf_hub_url
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status  # type: ignore[attr-defined]

from feedline._storage import heartbeat
from feedline._storage.ranges import Range
from feedline._storage.remote.client import LastingError, Object, RequestError
from feedline._storage.remote.fsspec_client import FsspecClient

Page = tuple[list[Object], list[str]]
"""Objects, and the keys of folders."""

_TIMEOUT_SECONDS = 20


class Commit(NamedTuple):
    root: str
    """The key of the repository's top folder, with any revision that the URL named."""
    repo_type: str
    repo_id: str
    sha: str

    def path(self, key: str) -> str:
        return key.removeprefix(self.root).lstrip("/")


@dataclass
class _Listing:
    next_url: str | None
    pages: list[Page] = field(default_factory=list)
    lock: threading.Lock = field(default_factory=threading.Lock)


class HubClient(FsspecClient):
    """A file's version is its Git hash, so it does not depend on the commit. The Hub's buckets are left to fsspec."""

    def __init__(self, url: str, options: Mapping[str, Any], commits: list[Commit]) -> None:
        """`commits` belongs to the store, which takes it to its other clients and processes. `pin` adds to it."""
        super().__init__(url, options)
        self._commits = commits
        self._listings: dict[tuple[str, bool], _Listing] = {}  # A commit never changes, so neither do these.
        self._objects: dict[str, Object] = {}

    def pin(self, key: str) -> None:
        if self._commit_of(key):
            return
        try:
            found = self._system.resolve_path(f"{self._url}/{key}")
        except FileNotFoundError:
            raise LastingError(
                "the Hub shows no such repository or revision",
                'Correct the URL. For a private repository, log in or pass storage_options={"token": ...}.',
            ) from None
        except (ValueError, NotImplementedError):  # It is not inside a repository.
            return
        if hasattr(found, "revision"):
            info = HfApi(self._system.endpoint, self._system.token).repo_info(
                found.repo_id,
                revision=found.revision,
                repo_type=found.repo_type,
                expand=cast(Any, ["sha"]),
                timeout=_TIMEOUT_SECONDS,
            )
            root = key.removesuffix(found.path_in_repo).strip("/")
            self._commits.append(Commit(root, found.repo_type, found.repo_id, str(info.sha)))

    def stat(self, key: str) -> Object | None:
        if (commit := self._commit_of(key)) is None:
            return super().stat(key)
        if key != commit.root and key not in self._objects:
            for _ in self._pages(commit, key.rpartition("/")[0], is_deep=False):
                if key in self._objects:
                    break
        return self._objects.get(key)

    def below(self, folder: str, after: str | None) -> Iterator[Object]:
        if (commit := self._commit_of(folder)) is None:
            return super().below(folder, after)
        return (each for objects, _ in self._pages(commit, folder, is_deep=True) for each in objects)

    def directly_in(self, folder: str) -> Page:
        if (commit := self._commit_of(folder)) is None:
            return super().directly_in(folder)
        pages = list(self._pages(commit, folder, is_deep=False))
        return [each for objects, _ in pages for each in objects], [key for _, keys in pages for key in keys]

    def get(self, key: str, part: Range | None) -> tuple[memoryview, Object]:
        if (commit := self._commit_of(key)) is None:
            return super().get(key, part)
        if (found := self.stat(key)) is None:
            raise RequestError(404, "not in the repository")
        url = hf_hub_url(
            commit.repo_id,
            commit.path(key),
            repo_type=commit.repo_type,
            revision=commit.sha,
            endpoint=self._system.endpoint,
        )
        reply = self._request(url, {"range": f"bytes={part[0]}-{part[1] - 1}"} if part else {})
        data = memoryview(reply.content)
        return data[slice(*part)] if part and reply.status_code == 200 else data, found  # A mirror may ignore ranges.

    def failure(self, error: Exception, key: str) -> RequestError:
        if type(error).__name__ == "OfflineModeIsEnabled":
            return LastingError("huggingface_hub is in offline mode", "Unset HF_HUB_OFFLINE, or read a local copy.")
        return super().failure(error, key)

    def _commit_of(self, key: str) -> Commit | None:
        return next((each for each in self._commits if f"{key}/".startswith(f"{each.root}/") or not each.root), None)

    def _pages(self, commit: Commit, folder: str, is_deep: bool) -> Iterator[Page]:
        """Each page is fetched once, so a listing that broke off goes on where it was."""
        tree = f"{self._system.endpoint}/api/{commit.repo_type}s/{commit.repo_id}/tree/{commit.sha}"
        url = f"{tree}/{quote(commit.path(folder), safe='')}".rstrip("/") + f"?recursive={str(is_deep).lower()}"
        listing = self._listings.setdefault((folder, is_deep), _Listing(url))
        for number in count():
            with listing.lock:
                if number == len(listing.pages):
                    if listing.next_url is None:
                        return
                    reply = self._request(listing.next_url, {})
                    listing.pages.append(page := _page(commit.root, reply.json()))
                    listing.next_url = reply.links.get("next", {}).get("url")
                    self._objects.update((each.key, each) for each in page[0])
            heartbeat.beat()
            yield listing.pages[number]

    def _request(self, url: str, headers: dict[str, str]) -> Any:
        token = _is_requesting.set(True)
        try:
            headers = build_hf_headers(token=self._system.token) | headers
            timeout = max(_TIMEOUT_SECONDS, constants.HF_HUB_DOWNLOAD_TIMEOUT)
            hf_raise_for_status(reply := get_session().get(url, headers=headers, timeout=timeout))
            return reply
        finally:
            _is_requesting.reset(token)


def _page(root: str, entries: list[dict[str, Any]]) -> Page:
    keyed = [(f"{root}/{entry['path']}".lstrip("/"), entry) for entry in entries]
    objects = [Object(key, entry["size"], entry["oid"]) for key, entry in keyed if entry["type"] == "file"]
    return objects, [key for key, entry in keyed if entry["type"] != "file"]


# The session logs every URL at INFO, and the Hub redirects downloads to signed ones.
_is_requesting = ContextVar("is_requesting", default=False)
for _name in ("httpx", "httpx2"):
    logging.getLogger(_name).addFilter(lambda _record: not _is_requesting.get())
