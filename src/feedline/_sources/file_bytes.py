"""A column of files that have not been read yet."""

import errno
import os
import stat
from collections.abc import Sequence

from feedline._errors import DataError, printable
from feedline._records.columns import View
from feedline._storage.data_file import not_regular, open_without_blocking

NO_SUCH_FILE = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG, errno.ELOOP)
"""The errors that mean a wrong name, and so bad input. Any other may be transient."""


class FileBytes(View[bytes]):
    """The contents of local files. `Decode` takes `paths` instead, and reads them without the GIL."""

    def __init__(self, paths: Sequence[str]) -> None:
        self.paths = paths

    def __len__(self) -> int:
        return len(self.paths)

    def item(self, index: int) -> bytes:
        path = self.paths[index]
        try:
            with open(path, "rb", buffering=0, opener=open_without_blocking) as file:
                if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                    raise not_regular(path)
                return file.readall()
        except OSError as error:
            if error.errno not in NO_SUCH_FILE:
                raise
            remedy = "Restore the file, or correct its name, or any root= or suffix= that completes it."
            raise DataError(f"{printable(path)}: {error.strerror}.\n{remedy}") from None
