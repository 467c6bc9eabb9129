"""Objects that are each one record, fetched whole through the block cache."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from feedline._errors import DataError
from feedline._storage import block_cache
from feedline._storage.background import background
from feedline._storage.remote.client import Object
from feedline._storage.remote.store import MissingError, Store


class Wanted(NamedTuple):
    store: Store
    key: str
    listed: Object | None
    """None if a list file named it."""
    version: str

    @property
    def entry(self) -> block_cache.Key:
        return "object", self.store.url(self.key), self.listed and self.listed.size, self.version

    def fill(self, sink: block_cache.Sink) -> None:
        sink.write(self.store.get(self.key, expected=self.listed))


def fetch_early(objects: Sequence[Wanted]) -> None:
    for wanted in objects:
        background.hint(wanted.entry, partial(block_cache.provide, wanted.entry, wanted.fill))


def read_objects(objects: Sequence[Wanted]) -> list[bytes]:
    """Those that the cache lacks are fetched together."""
    if len(objects) > 1:
        fetch_early([wanted for wanted in objects if not block_cache.holds(wanted.entry)])
    return list(map(_read, objects))


def _read(wanted: Wanted) -> bytes:
    try:
        with block_cache.entry(wanted.entry, wanted.fill) as entry:
            return entry.read(0, entry.size)
    except MissingError as error:  # A wrong name in a list is a bad record, as it is on a disk.
        raise DataError(str(error)) from None
