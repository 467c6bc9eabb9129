"""Array files in the cache folder that one process builds and all map, with no barrier."""

import json
import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path

from feedline._storage.array_file import ArrayFile, ArrayWriter, Metadata
from feedline._storage.atomic import remove_partials
from feedline._storage.cache_folder import cache_folder
from feedline._storage.lock import locked

_KEEP_UNUSED_SECONDS = 30 * 24 * 3600


def build_once(
    kind: str,
    key: object,
    *,
    build: Callable[[ArrayWriter], Metadata],
    is_fresh: Callable[[ArrayFile], bool],
    task: str,
) -> ArrayFile:
    """Map the cached file for `key`, first building it if it is missing, damaged or not fresh.

    `kind` names a subfolder of the cache. `key` is JSON that holds the version of the layout and says which data is
    meant, but not what state it is in, so that a new file replaces the stale one. `task` tells people what is
    being built. A fresh file costs no lock; if a builder dies, the next in line builds.
    """
    path = cached_path(kind, key)
    if file := _open_fresh(path, is_fresh):
        return file
    path.parent.mkdir(exist_ok=True)
    with locked(path.with_suffix(".lock"), task):
        if file := _open_fresh(path, is_fresh):
            return file
        remove_partials(path)
        with ArrayWriter(path) as writer:
            writer.publish(build(writer) | {"about": task})
        file = ArrayFile.open(path)
    if file is None:
        raise OSError(f"{path} vanished just after {task}.\nSet FEEDLINE_CACHE to a folder that nothing else clears.")
    _remove_unused(path.parent)
    return file


def cached_path(kind: str, key: object) -> Path:
    return cache_folder() / kind / f"{blake2b(json.dumps(key).encode(), digest_size=16).hexdigest()}.arrays"


def _open_fresh(path: Path, is_fresh: Callable[[ArrayFile], bool]) -> ArrayFile | None:
    file = ArrayFile.open(path)
    if file is None or not is_fresh(file):
        return None
    with suppress(OSError):
        os.utime(path)  # Marks it as in use: many mounts keep no access times.
    return file


def _remove_unused(folder: Path) -> None:
    """Clear out the files of data that was moved or deleted, which no rebuild would replace."""
    for path in folder.iterdir():
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > _KEEP_UNUSED_SECONDS:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
