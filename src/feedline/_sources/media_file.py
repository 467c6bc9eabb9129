"""A media file that a record holds or names: opening it, and what can be wrong with it."""

import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from feedline._errors import DataError, printable, shortened
from feedline._sources.file_bytes import NO_SUCH_FILE
from feedline._storage.data_file import open_without_blocking

File = str | bytes
"""A path, or a file's contents."""

_LONGEST_PATH = 4096


class BadMedia(Exception):
    """A cause and a remedy, from code that does not know where the record came from."""

    def __init__(self, cause: str, remedy: str = "Replace or remove the file") -> None:
        super().__init__(cause, remedy)

    def at(self, where: str, file: object = None) -> DataError:
        """If `file` is a path that the message lacks, as for a line of a manifest, it is added."""
        cause, remedy = self.args
        if isinstance(file, str):
            name = printable(file) if len(file) <= _LONGEST_PATH else shortened(file)
            where = where if name in where or f" {file} " in cause else f"{where}: {name}"
        return DataError(f"{where}: {printable(cause)}.\n{remedy}, or add .skip_errors() to train past it.")


def as_file(value: object, noun: str) -> File:
    if isinstance(value, Mapping) and ("bytes" in value or "path" in value):  # Hugging Face's undecoded media
        value = value.get("bytes") or value.get("path") or value.get("bytes")
    if isinstance(value, str | os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    raise BadMedia(
        f"expected {noun}, not {type(value).__name__}",
        "Give a path or a file's bytes, as Hugging Face's columns do with decode=False",
    )


@contextmanager
def opened_file(path: str) -> Iterator[tuple[int, int]]:
    """Its descriptor and its size. A wrong name raises `BadMedia`, and bad storage `OSError`."""
    if "\0" in path:
        raise BadMedia("the name has a null character", "Correct it")
    try:
        descriptor = open_without_blocking(path)
    except OSError as error:
        if error.errno not in NO_SUCH_FILE:
            raise
        remedy = "Restore the file, correct its name or root=" if os.path.isabs(path) else "Give its folder as root="
        raise BadMedia(f"cannot open the file ({error.strerror})", remedy) from None
    try:
        if not stat.S_ISREG((status := os.fstat(descriptor)).st_mode):
            raise BadMedia("not a regular file", "Save its contents to one")
        yield descriptor, status.st_size
    finally:
        os.close(descriptor)
