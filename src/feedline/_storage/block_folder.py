"""Which folder holds this machine's block cache: `blocks/` on a local disk, and `blocks/host-NAME/` on a shared one.

Machines must not share blocks. One would evict what another has mapped, which on NFS crashes the reader, and each
checks the quota against its own lanes alone.
"""

import os
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from feedline._storage.atomic import remove
from feedline._storage.cache_folder import cache_folder, is_shared, mark_used

_PREFIX = "host-"
_REFRESH_SECONDS = 60
_KEEP_UNUSED_SECONDS = 7 * 24 * 3600


class BlockFolder(NamedTuple):
    path: str
    root: str
    """`blocks/` itself. Release 0.1.0 kept every machine's blocks there, and those are still read."""
    machines: int
    """How many machines keep blocks on this file system."""


def block_folder() -> BlockFolder:
    """Every read needs it, so it is looked up only once a minute, or when FEEDLINE_CACHE changes."""
    return _look_up(os.environ.get("FEEDLINE_CACHE"), time.monotonic() // _REFRESH_SECONDS)


def machines_folders(root: Path) -> list[Path]:
    return list(root.glob(f"{_PREFIX}*"))


def remove_unused(folder: BlockFolder) -> None:
    """Removes the blocks of machines that have used none for a week. A container's name may never come back."""
    for other in machines_folders(Path(folder.root)) if folder.path != folder.root else ():
        with suppress(OSError):
            if time.time() - other.stat().st_mtime > _KEEP_UNUSED_SECONDS:
                remove(other)


@lru_cache(maxsize=1)
def _look_up(_chosen: str | None, _minute: float) -> BlockFolder:
    root = cache_folder() / "blocks"
    if not is_shared(root):
        return BlockFolder(str(root), str(root), 1)
    mark_used(own := root / f"{_PREFIX}{quote(os.uname().nodename, safe='')}")
    return BlockFolder(str(own), str(root), len({own, *machines_folders(root)}))
