"""A media file that a record holds or names: opening it, and what can be wrong with it."""

import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from feedline._errors import DataError, printable, shortened
from feedline._sources.file_bytes import NO_SUCH_FILE
from feedline._storage.data_file import open_without_blocking
from feedline._storage.urls import is_url, without_credentials

File = str | bytes
"""A path, or a file's contents."""

_LONGEST_PATH = 4096


class Fetched(bytes):
    """The contents of an object that a record names."""

    url: str


class BadMedia(Exception):
    """A cause and a remedy, from code that does not know where the record came from."""

    def __init__(self, cause: str, remedy: str = "Replace or remove the file") -> None:
        super().__init__(cause, remedy)

    def at(self, where: str, file: object = None) -> DataError:
        cause, remedy = self.args
        return DataError(
            f"{self.naming(where, file)}: {printable(cause)}.\n{remedy}, or add .skip_errors() to train past it."
        )

    def naming(self, where: str, file: object) -> str:
        """`where`, and the file's name if it has one that the message would lack, as for a line of a manifest."""
        path = file.url if isinstance(file, Fetched) else without_credentials(file) if isinstance(file, str) else ""
        name = printable(path) if len(path) <= _LONGEST_PATH else shortened(path)
        return where if name in where or f" {path} " in self.args[0] else f"{where}: {name}"


def remedy_for_missing(path: str) -> str:
    if is_url(path):
        return "No URL in a record is fetched. Write names that start from root=, which may be a URL"
    return "Restore the file, correct its name or root=" if os.path.isabs(path) else "Give its folder as root="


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
        raise BadMedia(f"cannot open the file ({error.strerror})", remedy_for_missing(path)) from None
    try:
        if not stat.S_ISREG((status := os.fstat(descriptor)).st_mode):
            raise BadMedia("not a regular file", "Save its contents to one")
        yield descriptor, status.st_size
    finally:
        os.close(descriptor)
