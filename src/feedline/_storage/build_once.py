"""Array files in the cache folder that one process builds and all map, with no barrier."""

import json
import re
import time
from collections.abc import Callable
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path

from feedline._storage import heartbeat
from feedline._storage.array_file import ArrayFile, ArrayWriter, Metadata
from feedline._storage.atomic import remove, remove_partials
from feedline._storage.cache_errors import removed, with_retries
from feedline._storage.cache_folder import cache_folder, is_shared, mark_used
from feedline._storage.lock import PATIENCE, claim, wait_until_free
from feedline._storage.permissions import make_folder

Find = Callable[[], ArrayFile | None]

_KEEP_UNUSED_SECONDS = 30 * 24 * 3600
_OUR_NAME = re.compile(r"[0-9a-f]{32}\.(?:arrays|pieces|lock)(?:\..*)?")


def open_or_build(find: Find, build: Find, lock: Path, task: str, patience: float = PATIENCE) -> ArrayFile:
    """Returns what `find` opens, or else what `build` makes and opens. `task` is for people: "indexing x".

    A file that exists costs no lock. One process builds while the others wait. If it dies, or stops for `patience`
    seconds, another builds too, so `build` must keep what another process has published meanwhile.
    """
    while (file := find()) is None:
        make_folder(lock.parent)
        with claim(lock, patience=patience) as descriptor:
            if descriptor is not None:
                if (file := find() or build()) is None:
                    raise removed(lock.parent)
                return file
        wait_until_free(lock, task, patience, heartbeat.beat)  # A worker may wait here for a long build.
    return file


def build_once(
    kind: str,
    key: object,
    *,
    build: Callable[[ArrayWriter], Metadata],
    is_fresh: Callable[[ArrayFile], bool] = bool,
    task: str,
    root: Path | None = None,
) -> ArrayFile:
    """Map the cached file for `key`, first building it if it is missing, damaged or not fresh.

    `kind` names a subfolder of `root`, by default the cache folder. `key` is JSON that holds the version of the layout
    and says which data is meant, but not what state it is in, so that a new file replaces the stale one.
    """
    path = cached_path(kind, key, root)

    def write() -> ArrayFile | None:
        with ArrayWriter(path) as writer:
            writer.publish(build(writer) | {"about": task})
        file = ArrayFile.open(path)
        remove_partials(path)
        if not is_shared(path.parent):  # There, a long job on another machine may have an old file mapped.
            _remove_unused(path.parent)
        return file

    def attempt() -> ArrayFile:
        return open_or_build(lambda: open_cached(path, is_fresh), write, path.with_suffix(".lock"), task)

    return with_retries(path.parent, task, attempt)


def cached_path(kind: str, key: object, root: Path | None = None) -> Path:
    return (root or cache_folder()) / kind / f"{digest(key, size=16)}.arrays"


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
    """Clear out the files of data that was moved or deleted, which no rebuild would replace. A user's own stay."""
    for path in folder.iterdir():
        with suppress(OSError):
            if _OUR_NAME.fullmatch(path.name) and time.time() - path.stat().st_mtime > _KEEP_UNUSED_SECONDS:
                remove(path)
