"""Finding the objects that URLs name, by the rules for local folders and with no request for each object."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from feedline._errors import DataError, printable
from feedline._storage.background import DaemonPool
from feedline._storage.paths import EVERYTHING, Pattern
from feedline._storage.remote.client import Object
from feedline._storage.remote.errors import RefusedError, StorageError
from feedline._storage.remote.file import RemoteFile
from feedline._storage.remote.store import Store
from feedline._storage.stamp import Stamp
from feedline._storage.urls import HTTP, parse_url, scheme_of, split
from feedline._storage.walk import MARKER, is_junk, is_match

T = TypeVar("T")
Options = Mapping[str, Any] | None

_WORTH_A_LISTING = 16  # Names in one folder.
_THREADS = 32
_TO_MARKER = re.compile(rf"/(?:{MARKER.pattern})(?=/|$)")


class Stores:
    """The stores behind some URLs. Past this point a URL holds no credential: they all stay in here."""

    def __init__(self, urls: Iterable[str], options: Options) -> None:
        if not isinstance(options, Mapping | None):
            raise TypeError(f"storage_options must be a dict, not a {type(options).__name__}.")
        self.urls: list[str] = []
        self._stores: dict[str, Store] = {}
        made: dict[tuple[str, ...], Store] = {}
        for url in map(parse_url, urls):
            if (access := (url.origin, url.login, url.query, url.escaped)) not in made:
                made[access] = Store(url, dict(options or {}))
            if self._stores.setdefault(str(url), made[access]) is not made[access] and url.key:
                raise DataError(
                    f"{printable(str(url))}: named twice, with different queries or escapes.\n"
                    "Give each file a path of its own."
                )
            self._stores.setdefault(url.origin, made[access])
            made[access].pin(url.key)
            self.urls.append(str(url))
        self.endpoints = sorted({store.endpoint for store in made.values()})
        """Part of keys, since different endpoints may have buckets of the same name."""

    @property
    def commits(self) -> list[str]:
        """The commits that the URLs' branches are pinned to."""
        return sorted({commit for store in set(self._stores.values()) for commit in store.commits})

    def find(self, url: str) -> tuple[Store, str]:
        """The store and the key of one of `urls`, or of anything else at their origins."""
        origin, key = split(url)
        return self._stores.get(url) or self._stores[origin], key

    def may_be_prefix(self, url: str) -> bool:
        """Whether it is no bucket, folder or glob, and so may be the start of an object's name."""
        store, key = self.find(url)
        return bool(key) and not _glob(url) and (scheme_of(url) in HTTP or not _is_folder(store, key))

    def file(self, url: str) -> RemoteFile | None:
        store, key = self.find(url)
        return (found := store.stat(key)) and RemoteFile.of(store, found._replace(key=key))


class RemoteWalk:
    """A `Walk` over buckets. It keeps the objects that it lists, so `file` costs no request."""

    def __init__(self, stores: Stores) -> None:
        self._stores = stores
        self.objects: dict[str, Object] = {}
        self.stamps: dict[str, Stamp] = {}
        """Stays empty: a bucket's folders have no times."""
        self.markers: set[str] = set()

    def patterns(self) -> tuple[Pattern, ...]:
        """A pattern for each URL. Where many names share a folder, one listing shows which are objects."""
        names = defaultdict(list)
        for url in self._stores.urls:
            if not _glob(url):
                names[posixpath.dirname(url)].append(url)
        for folder, urls in names.items():
            if len(urls) >= _WORTH_A_LISTING and scheme_of(folder) not in HTTP and split(urls[0])[1]:
                try:
                    self._list(folder, is_deep=False)
                except StorageError:  # Reading may be allowed where listing is not.
                    continue
        unknown = [url for urls in names.values() for url in urls if url not in self.objects]
        _in_parallel(self._stat, unknown)
        return tuple(_glob(url) or Pattern(url, () if url in self.objects else EVERYTHING) for url in self._stores.urls)

    def matches(self, base: str, parts: tuple[str, ...]) -> Iterator[str]:
        if not parts:
            return iter([base])
        urls = self._list(base, is_deep=len(parts) > 1)
        return iter(sorted(url for url in urls if is_match(url[len(base) + 1 :], parts)))

    def below_each(self, folders: list[str]) -> Iterator[Iterator[str]]:
        return iter(_in_parallel(lambda folder: self.matches(folder, EVERYTHING), folders))

    def subfolders(self, folder: str) -> list[str]:
        store, key = self._listable(folder)
        folders = store.directly_in(key)[1]
        self._note_markers(folder, map(store.url, folders))
        return sorted(name for name in map(posixpath.basename, folders) if not is_junk(name))

    def file(self, url: str) -> RemoteFile:
        return RemoteFile.of(self._stores.find(url)[0], self.objects[url])

    def exists(self, url: str) -> bool:
        if url not in self.objects:
            self._stat(url)
        return url in self.objects

    def size(self, url: str) -> int:
        return self.objects[url].size

    def broken_links(self, folder: str) -> list[str]:
        return []

    def _stat(self, url: str) -> None:
        store, key = self._stores.find(url)
        is_http = scheme_of(url) in HTTP
        try:
            found = store.stat(key)
        except RefusedError:  # Under a policy that is limited to a prefix, S3 refuses to say that a key is missing.
            if is_http or not _is_folder(store, key):
                raise
            return
        if found and (found.size or is_http or not _is_folder(store, key)):  # Azure's folders are empty objects.
            self.objects[url] = found._replace(key=key)
        elif is_http:
            raise DataError(
                f"{printable(url)}: no such file (404).\nCorrect the URL. A web server has no folders or globs."
            )

    def _list(self, folder: str, is_deep: bool) -> list[str]:
        store, key = self._listable(folder)
        listed, folders = (store.below(key), []) if is_deep else store.directly_in(key)
        listed = [each for each in listed if each.key.startswith(f"{key}/" if key else "")]
        found = {store.url(each.key): each for each in (_without_markers(store, listed) if is_deep else listed)}
        self.objects |= found
        self._note_markers(folder, [*found, *map(store.url, folders)])
        return list(found)

    def _note_markers(self, folder: str, urls: Iterable[str]) -> None:
        self.markers.update(url[: found.end()] for url in urls for found in _TO_MARKER.finditer(url, len(folder)))

    def _listable(self, folder: str) -> tuple[Store, str]:
        if scheme_of(folder) in HTTP:
            raise DataError(f"{printable(folder)}: a web server lists no folders.\nName each file, or use file_list().")
        return self._stores.find(folder)


def _in_parallel(request: Callable[[str], T], urls: list[str]) -> list[T]:
    with DaemonPool(_THREADS, "feedline-list") as pool:
        return list(pool.map(request, urls))


def _is_folder(store: Store, key: str) -> bool:
    with suppress(RefusedError):  # Reading may be allowed where listing is not.
        return store.has_any_below(key)
    return False


def _glob(url: str) -> Pattern | None:
    origin, key = split(url)
    parts = key.split("/")
    first = next((index for index, part in enumerate(parts) if any(mark in part for mark in "*?[")), None)
    if first is None or scheme_of(url) in HTTP:
        return None
    return Pattern("/".join([origin, *parts[:first]]), (*parts[first:], *["*"] * (parts[-1] == "**")))


def _without_markers(store: Store, listed: list[Object]) -> list[Object]:
    """Drops folder markers: empty objects whose keys end in a slash, which obstore removes."""
    doubtful = {each.key for each in listed if not each.size}
    folders = set()
    for folder in {posixpath.dirname(each.key) for each in listed} if doubtful else ():
        while folder.strip("/"):
            folders.add(folder)
            folder = posixpath.dirname(folder)
    bare = (key for key in doubtful - folders if "." not in (name := posixpath.basename(key)) and name != "_SUCCESS")
    for parent in set(map(posixpath.dirname, bare)):
        folders.update(store.directly_in(parent)[1])
    return [each for each in listed if each.size or each.key not in folders]
