"""A column of files that have not been read yet."""

from collections.abc import Sequence

from feedline._errors import DataError, printable
from feedline._sources.columns import View


class FileBytes(View[bytes]):
    """The contents of local files. `Decode` takes `paths` instead, and reads them without the GIL."""

    def __init__(self, paths: Sequence[str]) -> None:
        self.paths = paths

    def __len__(self) -> int:
        return len(self.paths)

    def item(self, index: int) -> bytes:
        path = self.paths[index]
        try:
            with open(path, "rb", buffering=0) as file:
                return file.readall()
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError) as error:
            raise DataError(f"{printable(path)}: {error.strerror}.\nRestore the file, or correct its name.") from None
