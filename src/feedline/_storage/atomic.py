"""Files that appear whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from feedline._storage.permissions import open_file


@contextmanager
def atomic_write(path: Path, *, replace: bool = True) -> Iterator[BinaryIO]:
    """A file that appears at `path` once the block ends without an error.

    Without `replace`, a file that is already there stays. On NFS, replacing it would crash other machines that map it.
    """
    partial = partial_path(path)
    try:
        with open(partial, "xb", opener=open_file) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())  # Or a power cut could leave the new name on unwritten blocks.
        if not replace:
            with suppress(OSError):  # It exists, or the file system has no hard links.
                os.link(partial, path)
        if replace or not path.exists():
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def partial_path(path: Path) -> Path:
    """A name beside `path` that no other writer uses."""
    return path.with_name(f"{path.name}.{os.urandom(8).hex()}.partial")


def remove_partials(path: Path) -> None:
    """Removes what killed writers of `path` left. Call it once `path` exists, which a live writer then uses instead."""
    for partial in path.parent.glob(f"{path.name}.*.partial"):
        remove(partial)


def remove(path: Path) -> None:
    """Removes a file or a folder, as far as it can."""
    with suppress(OSError):
        shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink()
