"""What can go wrong with a cache folder: it is deleted, full, or another user's."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from feedline._errors import printable
from feedline._storage.lock import GONE

T = TypeVar("T")

_ATTEMPTS = 3
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_REFUSED = (errno.EACCES, errno.EPERM, errno.EROFS)


class RemovedError(OSError):
    """Something in the cache was removed while it was in use."""


def removed(path: str | Path) -> RemovedError:
    return RemovedError(
        errno.ESTALE,  # `skip_errors` would take ENOENT for a bad record.
        f"{printable(str(path))} was removed while it was in use, or this machine cannot see it.\n"
        "Run the job again to build it again. Keep the cache on storage that all workers share and nothing clears.",
    )


def with_retries(folder: str | Path, task: str, attempt: Callable[[], T]) -> T:
    """Calls `attempt`, which opens or builds something in `folder`, and starts again if its files are removed."""
    for _ in range(_ATTEMPTS - 1):
        with suppress(RemovedError), explained(folder, task):
            return attempt()
    with explained(folder, task):
        return attempt()


@contextmanager
def explained(folder: str | Path, task: str, if_full: str = "") -> Iterator[None]:
    """Rewords the system's errors about `folder`, with the remedy. `if_full` is more advice for a full disk."""
    try:
        yield
    except OSError as error:
        if error.errno is None or error.strerror != os.strerror(error.errno) or not _is_about(error, Path(folder)):
            raise
        where = printable(str(error.filename or folder))
        if error.errno in GONE:
            raise removed(where) from None
        if error.errno in _FULL:
            remedy = f"Free some, or set FEEDLINE_CACHE to a larger disk. {if_full}".rstrip()
            raise OSError(error.errno, f"{printable(str(folder))}: no room left while {task}.\n{remedy}") from None
        if error.errno in _REFUSED:
            raise OSError(
                error.errno,
                f"{where}: {error.strerror.lower()} while {task}.\nSet FEEDLINE_CACHE, or cache()'s dir, to a folder "
                "of your own. To share a folder, give it to one group, with chmod -R g+rwX and g+s on its folders.",
            ) from None
        raise


def _is_about(error: OSError, folder: Path) -> bool:
    """False for an error that may be about a user's own file."""
    if not isinstance(error.filename, str | Path):
        return error.errno in (*_FULL, errno.ESTALE)
    return Path(error.filename).is_relative_to(folder) or folder.is_relative_to(error.filename)
