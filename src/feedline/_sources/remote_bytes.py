"""Objects that are each one record, fetched whole through the block cache."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from feedline._errors import DataError
from feedline._storage import block_cache
from feedline._storage.background import background
from feedline._storage.remote.client import Object
from feedline._storage.remote.errors import MissingError
from feedline._storage.remote.store import Store


class ObjectRef(NamedTuple):
    store: Store
    key: str
    listed: Object | None
    """What the bucket's listing said. None if a list file named the object."""
    version: str

    @property
    def entry(self) -> block_cache.Key:
        return "object", self.store.url(self.key), self.listed and self.listed.size, self.version

    def fill(self, sink: block_cache.Sink) -> None:
        sink.write(self.store.get(self.key, expected=self.listed))


def prefetch_objects(objects: Sequence[ObjectRef]) -> None:
    for ref in objects:
        background.hint(ref.entry, partial(block_cache.provide, ref.entry, ref.fill))


def read_objects(objects: Sequence[ObjectRef]) -> list[bytes]:
    """The objects' bytes. Those that the cache lacks are fetched in parallel."""
    if len(objects) > 1:
        prefetch_objects([ref for ref in objects if not block_cache.holds(ref.entry)])
    return list(map(_read, objects))


def _read(ref: ObjectRef) -> bytes:
    try:
        with block_cache.entry(ref.entry, ref.fill) as entry:
            return entry.read(0, entry.size)
    except MissingError as error:  # A wrong name in a list is a bad record, as it is on a disk.
        raise DataError(str(error)) from None
