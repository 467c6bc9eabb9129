"""Unpacked bytes that are too many for memory."""

import errno
import io
import mmap
import weakref
from typing import Any

from feedline._errors import printable
from feedline._storage.cache_folder import cache_folder
from feedline._storage.data_file import read_at


class Spill(io.RawIOBase):
    """A file in the cache folder that has no name, so that even a killed process leaves nothing behind."""

    def __init__(self) -> None:
        from tempfile import TemporaryFile  # Slow to import, and plain files never need it.

        self.size = 0
        self._file = TemporaryFile(dir=cache_folder(), buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        with memoryview(data) as view:
            done = 0
            try:
                while done < view.nbytes:
                    done += self._file.write(view[done:])
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                    raise
                problem = "no room left for unpacked data.\nFree some, or set FEEDLINE_CACHE to a larger disk."
                raise OSError(error.errno, f"{printable(str(cache_folder()))}: {problem}") from None
        self.size += done
        return done

    def between(self, start: int, stop: int) -> bytes:
        return read_at(self._file.fileno(), start, stop)

    def map(self) -> mmap.mmap | bytes:
        """All that was written. The map outlives this object."""
        return mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ) if self.size else b""
