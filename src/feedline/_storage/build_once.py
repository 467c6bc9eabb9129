"""Array files in the cache folder that one process builds and all map, with no barrier."""

import json
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path

from feedline._errors import printable
from feedline._storage.array_file import ArrayFile, ArrayWriter, Metadata
from feedline._storage.atomic import remove_partials
from feedline._storage.cache_folder import cache_folder, mark_used
from feedline._storage.lock import locked

Find = Callable[[], ArrayFile | None]

_KEEP_UNUSED_SECONDS = 30 * 24 * 3600


def open_or_build(find: Find, build: Find, lock: Path, task: str) -> ArrayFile:
    """Returns what `find` opens, or else what `build` makes and opens, which one process at a time may call.

    A file that exists costs no lock. If a builder dies, the next waiter builds. `task` is for people: "indexing x".
    """
    if (file := find()) is None:
        lock.parent.mkdir(exist_ok=True)
        with locked(lock, task):
            file = find() or build()
    if file is None:
        raise OSError(
            f"{printable(str(lock.parent))} changed just after {task}.\n"
            "Keep caches, and FEEDLINE_CACHE, in a folder that nothing else clears."
        )
    return file


def build_once(
    kind: str,
    key: object,
    *,
    build: Callable[[ArrayWriter], Metadata],
    is_fresh: Callable[[ArrayFile], bool] = bool,
    task: str,
) -> ArrayFile:
    """Map the cached file for `key`, first building it if it is missing, damaged or not fresh.

    `kind` names a subfolder of the cache. `key` is JSON that holds the version of the layout and says which data is
    meant, but not what state it is in, so that a new file replaces the stale one.
    """
    path = cached_path(kind, key)

    def write() -> ArrayFile | None:
        remove_partials(path)
        with ArrayWriter(path) as writer:
            writer.publish(build(writer) | {"about": task})
        file = ArrayFile.open(path)
        _remove_unused(path.parent)
        return file

    return open_or_build(lambda: open_cached(path, is_fresh), write, path.with_suffix(".lock"), task)


def cached_path(kind: str, key: object) -> Path:
    return cache_folder() / kind / f"{digest(key, size=16)}.arrays"


def digest(value: object, size: int) -> str:
    """A hash of a JSON value, of `size` bytes."""
    return blake2b(json.dumps(value).encode(), digest_size=size).hexdigest()


def open_cached(path: Path, is_fresh: Callable[[ArrayFile], bool] = bool) -> ArrayFile | None:
    file = ArrayFile.open(path)
    if file is None or not is_fresh(file):
        return None
    mark_used(path)
    return file


def _remove_unused(folder: Path) -> None:
    """Clear out the files of data that was moved or deleted, which no rebuild would replace."""
    for path in folder.iterdir():
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > _KEEP_UNUSED_SECONDS:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
