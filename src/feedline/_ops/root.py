"""`root=` of the operations that decode: where the relative names in records lie."""

import os
import posixpath
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

from feedline._errors import DataError, printable
from feedline._ops.operation import Context
from feedline._sources.media_file import Fetched
from feedline._sources.remote_bytes import ObjectRef, prefetch_objects, read_objects
from feedline._storage import heartbeat
from feedline._storage.paths import PathLike, absolute
from feedline._storage.remote.tree import Stores
from feedline._storage.resolve import stores_of
from feedline._storage.urls import is_url, split

_T = TypeVar("_T")


class Root:
    """A folder, or a prefix in a bucket or on a host. It prints and compares without its credentials."""

    def __init__(self, place: PathLike, options: Mapping[str, Any] | None) -> None:
        stores = stores_of([place], options)
        self.name = stores.urls[0] if stores else absolute(place)
        self.identity = [self.name, *([*stores.endpoints, *stores.commits] if stores else ())]
        if not stores and not os.path.isdir(self.name):
            raise DataError(
                f"{printable(self.name)}: no such folder.\nSet root= to the folder that the names start from."
            )
        # Nothing tells when an object changes, so no later run uses this one's copies.
        self._remote = (stores, os.urandom(8).hex()) if stores else None

    @cached_property
    def _remote(self) -> tuple[Stores, str] | None:
        """The stores, and the version of what they fetch. As a cached property, it stays out of caches' keys."""
        return None

    def __fspath__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return repr(self.name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Root) and other.identity == self.identity

    def __hash__(self) -> int:
        return hash(self.name)

    def find(self, values: Sequence[_T], context: Context) -> list[_T | str | bytes]:
        """The values, with each relative name made a whole path, or replaced by its object's bytes."""
        found: list[_T | str | bytes] = list(values)
        names = {index: name for index, name in enumerate(values) if isinstance(name, str) and _is_relative(name)}
        if self._remote is None:
            for index, name in names.items():
                found[index] = os.path.join(self.name, name)
            return found
        (stores, version), (origin, folder) = self._remote, split(self.name)
        urls = {index: origin + posixpath.normpath(posixpath.join("/", folder, name)) for index, name in names.items()}
        objects = {index: ObjectRef(*stores.find(url), None, version) for index, url in urls.items()}
        prefetch_objects(list(objects.values()))
        for index, each in objects.items():
            try:
                (data,) = heartbeat.while_calling(context.workspace.beat, read_objects, [each])
            except DataError as error:
                if isinstance(error, OSError):  # The storage is at fault, not the record.
                    raise
                raise DataError(
                    f"{context.locate(index)}: there is no {printable(urls[index])}.\n"
                    "Restore the object, correct its name or root=, or add .skip_errors() to train past it."
                ) from None
            found[index] = fetched = Fetched(data)
            fetched.url = urls[index]
        return found


def _is_relative(name: str) -> bool:
    return name[:1] not in "/" and not is_url(name)


def checked_root(root: PathLike | None, options: Mapping[str, Any] | None) -> Root | None:
    """For an operation's `root=` and `storage_options=`. `dataclasses.replace` passes the `Root` of the original."""
    if isinstance(root, Root | None) and not options:
        return root
    place = root.name if isinstance(root, Root) else root
    if place is None or (options and not is_url(place)):
        raise ValueError("storage_options are for a root that is a URL.\nGive one, or leave them out.")
    return Root(place, options)
