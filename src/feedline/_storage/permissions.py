"""Creating files and folders that a whole group can use, whatever the umask, inside a folder with `chmod g+ws`."""

import os
import stat
from contextlib import suppress
from pathlib import Path

_SHARED = stat.S_ISGID | stat.S_IWGRP


def make_folder(folder: str | Path) -> None:
    """Makes the folder and its parents, unless they exist."""
    if not os.path.isdir(folder):
        make_folder(os.path.dirname(os.path.abspath(folder)))
        with suppress(FileExistsError):
            os.mkdir(folder)
            _open_to_group(folder, folder, stat.S_IRWXG | stat.S_ISGID)


def open_file(path: str | Path, flags: int) -> int:
    """`os.open` for a file that it may create. It also serves as the `opener` of `open`."""
    descriptor = os.open(path, flags, 0o666)
    _open_to_group(descriptor, path, stat.S_IRGRP | stat.S_IWGRP)
    return descriptor


def _open_to_group(target: str | Path | int, path: str | Path, bits: int) -> None:
    with suppress(OSError):
        if os.stat(os.path.dirname(path)).st_mode & _SHARED == _SHARED:
            os.chmod(target, stat.S_IMODE(os.stat(target).st_mode) | bits)
