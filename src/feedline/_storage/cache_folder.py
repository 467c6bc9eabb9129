"""Where feedline keeps what it can build again."""

import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

from feedline._errors import printable
from feedline._log import announce

_MOUNTS = Path("/proc/self/mounts")
_LOCAL_TYPES = re.compile(r"ext[234]|xfs|btrfs|zfs|f2fs|bcachefs|(?:tmp|ram|root)fs|overlay|vfat|exfat|ntfs3|fuseblk")


def cache_folder() -> Path:
    """`FEEDLINE_CACHE`, else the user's cache folder, else a private temporary one. It exists and is writable."""
    if chosen := os.environ.get("FEEDLINE_CACHE"):
        folder = Path(chosen).expanduser().absolute()
        if _is_writable(folder):
            return folder
    else:
        from tempfile import gettempdir

        from platformdirs import user_cache_path

        folder = user_cache_path("feedline")
        if _is_writable(folder):
            return folder
        # Containers often run with a read-only home, or none.
        fallback = Path(gettempdir(), f"feedline-{os.getuid()}")
        if _is_writable(fallback) and fallback.lstat().st_uid == os.getuid():
            _warn_once(folder, fallback)
            return fallback
    raise PermissionError(
        f"{printable(str(folder))}: cannot write to this cache folder.\nSet FEEDLINE_CACHE to a writable folder."
    )


def is_shared(folder: Path) -> bool:
    """Whether other machines may use the folder: its file system is not of a known local type. False outside Linux."""
    try:
        mounts = [line.split(" ") for line in os.fsdecode(_MOUNTS.read_bytes()).split("\n") if line]
    except OSError:
        return False
    types = {re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), point): kind for _, point, kind, *_ in mounts}
    real = folder.resolve()
    nearest = next((str(path) for path in (real, *real.parents) if str(path) in types), None)
    return nearest is None or not _LOCAL_TYPES.fullmatch(types[nearest])


def mark_used(path: str | Path | int) -> None:
    """Renews the modification time, by which unused entries are removed: many mounts keep no access times."""
    with suppress(OSError):
        os.utime(path)


def _is_writable(folder: Path) -> bool:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError:
        return False
    return os.access(folder, os.W_OK | os.X_OK)


@cache
def _warn_once(folder: Path, fallback: Path) -> None:
    announce(f"Cannot write to {folder}, so the cache is in {fallback}. Set FEEDLINE_CACHE to choose a folder.")
