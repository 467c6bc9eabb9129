"""Resolves a source's paths, which are all local or all URLs."""

import os
from collections.abc import Iterable

from feedline._errors import DataError
from feedline._storage.background import DaemonPool
from feedline._storage.braces import expand_braces, has_braces
from feedline._storage.cache_folder import cache_folder
from feedline._storage.data_file import DataFile
from feedline._storage.paths import PathLike, Paths, Pattern, absolute, listed, nearest_folder, parse_patterns
from feedline._storage.remote.tree import Options, RemoteWalk, Stores
from feedline._storage.urls import around_path, is_url
from feedline._storage.walk import Walk

AnyWalk = Walk | RemoteWalk

_THREADS = 32


def stores_of(paths: Iterable[PathLike], options: Options) -> Stores | None:
    """The stores behind these URLs, or None if the paths are local."""
    paths = list(paths)
    urls = [str(path) for path in paths if is_url(path)]
    if urls and len(urls) < len(paths):
        raise DataError("The list of paths has both URLs and local paths.\nMake a source of each, and mix() them.")
    return Stores(urls, options) if urls else None


def new_walk(stores: Stores | None, *avoid: str) -> AnyWalk:
    return RemoteWalk(stores) if stores else Walk(*avoid, str(cache_folder()))


def explore(paths: Paths, options: Options) -> tuple[tuple[Pattern, ...], AnyWalk, Stores | None]:
    """The patterns that `paths` stands for, and a walk to find their files with."""
    return _explore(expanded(paths, options), options)


def _explore(paths: list[PathLike], options: Options) -> tuple[tuple[Pattern, ...], AnyWalk, Stores | None]:
    walk = new_walk(stores := stores_of(paths, options))
    return walk.patterns() if isinstance(walk, RemoteWalk) else parse_patterns(paths), walk, stores


def expanded(paths: Paths, options: Options, suffixes: tuple[str, ...] = ()) -> list[PathLike]:
    """`paths` with their braces expanded, but for those that name a file as they are, or with one of `suffixes`."""
    return [name for path in listed(paths) for name in _expanded(path, options, suffixes)]


def _expanded(path: PathLike, options: Options, suffixes: tuple[str, ...]) -> list[PathLike]:
    if not has_braces(text := os.fsdecode(path)):
        return [path]
    if is_url(path):
        before, middle, after = around_path(text)  # A password or a query may have braces of its own.
    else:
        before = nearest_folder(text := absolute(path))
        middle, after = text[len(before) :], ""
    if not has_braces(middle) or any(_names_a_file(before + middle + end + after, options) for end in ("", *suffixes)):
        return [path]
    return [before + name + after for name in expand_braces(middle)]


def _names_a_file(path: str, options: Options) -> bool:
    try:
        [pattern], walk, _ = _explore([path], options)
        return any(walk.matches(*pattern))
    except DataError:  # Servers also answer 400 or 403 to a name that they lack. Any other fault will recur.
        return False


def one_file(path: PathLike, options: Options) -> tuple[str, DataFile | None]:
    """The path's name without credentials, and its file if that is a regular one."""
    if stores := stores_of([path], options):
        return stores.urls[0], stores.file(stores.urls[0])
    name = absolute(path)
    return name, DataFile.at(name) if os.path.isfile(name) else None


def with_suffixes(paths: Paths, suffixes: tuple[str, ...], options: Options) -> list[PathLike]:
    """Completes each prefix of a file's name with the first of `suffixes` that fits. A folder is no prefix."""
    if not (stores := stores_of(paths := expanded(paths, options, suffixes), options)):
        return [_local_with_suffix(path, suffixes) for path in paths]

    def completed(path: PathLike, url: str) -> PathLike:
        if url.endswith(suffixes) or not stores.may_be_prefix(url):
            return path
        suffix = next((suffix for suffix in suffixes if stores.file(url + suffix)), "")
        name, mark, query = str(path).partition("?")
        return name + suffix + mark + query

    with DaemonPool(_THREADS, "feedline-list") as pool:
        return list(pool.map(completed, paths, stores.urls))


def _local_with_suffix(path: PathLike, suffixes: tuple[str, ...]) -> PathLike:
    name = absolute(path)
    return path if os.path.exists(name) else next(filter(os.path.isfile, (name + each for each in suffixes)), path)
