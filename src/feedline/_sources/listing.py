"""The base of sources with one file a record: a listing of names that a machine builds once and every rank maps."""

import json
import os
import posixpath
import time
import zlib
from abc import abstractmethod
from functools import partial
from hashlib import blake2b
from typing import Any, ClassVar

from feedline._errors import DataError, printable
from feedline._plan.keys import Ids
from feedline._records.columns import Column, Columns
from feedline._records.needs import Needs
from feedline._sources.file_bytes import FileBytes
from feedline._sources.folder_listing import folders_are_unchanged
from feedline._sources.remote_bytes import ObjectRef, prefetch_objects, read_objects
from feedline._sources.source import MappedFields, VersionedSource
from feedline._storage.array_file import ArrayFile, ArrayWriter, Metadata
from feedline._storage.build_once import build_once, digest
from feedline._storage.remote.client import Object
from feedline._storage.remote.tree import Stores
from feedline._storage.stamp import stamp
from feedline._storage.strings import read_strings
from feedline._storage.urls import split

_VERSION = 2  # Raise it when the layout changes, or the rules for what is listed.
_STAMPED_AT_ONCE = 1 << 16
_USUAL_BYTES = 128 << 10  # Of an image whose size is not known.


class ListedSource(VersionedSource):
    """Files named in a listing, which holds the strings "names" and may hold the array "labels".

    It pickles without the listing. A copy maps it again at its first read, and refuses one with other records.
    """

    tag: ClassVar[str]
    """The source's name in the keys of listings. It must never change."""

    field: ClassVar[str]
    """The field that holds a file's contents."""

    def __init__(self, root: str, *, origin: str, key: object, stores: Stores | None) -> None:
        """Names are relative to `root`. `origin` is what messages call the data, and `key` identifies it."""
        self._prefix = os.path.join(root, "")
        self._origin = printable(origin)
        self._key = key
        self._stores = stores
        self._asked = time.time()
        self._mapped: ArrayFile | None = self._open()
        self._length = len(self._mapped.arrays["names.offsets"]) - 1
        self._fingerprint: str = self._mapped.metadata["fingerprint"]
        self._contents = _contents_of(self._mapped)

    @abstractmethod
    def _build(self, writer: ArrayWriter) -> Metadata:
        """Write the listing. The metadata must hold its "fingerprint"."""

    def _is_fresh(self, listing: ArrayFile) -> bool:
        """Whether the data is as it was when listed. Every rank asks this, so it must be cheap.

        A bucket would have to be listed again to tell, so only ranks that ask at the same time share a listing.
        """
        if self._stores:
            return bool(listing.metadata["finished"] >= self._asked)
        return folders_are_unchanged(listing, self._prefix)

    def __len__(self) -> int:
        return self._length

    def read(self, ids: Ids) -> Columns:
        names = read_strings(self._listing, "names", ids)
        contents = {self.field: read_objects(self._refs(ids, names)) if self._stores else FileBytes(self._paths(names))}
        if not (values := self._values(ids)):
            return Columns({"path": names, **contents}, len(names))
        return Columns({**contents, **values, "path": names}, len(names))

    def _values(self, ids: Ids) -> dict[str, Column]:
        """The fields besides the contents and the path."""
        labels = self._listing.arrays.get("labels")
        return {} if labels is None else {"label": labels[ids]}

    def only(self, needs: Needs) -> VersionedSource | None:
        """What the listing holds needs no file to be opened, or even stamped."""
        if needs.has(self.field):
            return None
        return MappedFields(self, partial(self._listed, needs=needs), self.fingerprint)

    def _listed(self, ids: Ids, needs: Needs) -> Columns:
        """The fields that are in the listing. No name is read unless it is needed."""
        columns = self._values(ids)
        if needs.also or not needs.names.issubset(columns):
            columns["path"] = read_strings(self._listing, "names", ids)
        return Columns(columns, len(ids))

    def locate(self, index: int) -> str:
        index = range(len(self))[index]
        return self._paths(read_strings(self._listing, "names", slice(index, index + 1)))[0]

    def fingerprint(self) -> str:
        return self._fingerprint

    def stamp(self) -> str:
        """Hashes the files' stamps or versions. Costs one `stat` for each local file."""
        hasher = blake2b(self._fingerprint.encode(), digest_size=16)
        if self._stores:
            versions = self._listing.arrays.get("versions")
            hasher.update(self._listing_version.encode() if versions is None or not len(versions) else versions.data)
            return hasher.hexdigest()
        for start in range(0, len(self), _STAMPED_AT_ONCE):
            names = read_strings(self._listing, "names", slice(start, start + _STAMPED_AT_ONCE))
            hasher.update(json.dumps([stamp(path) for path in self._paths(names)]).encode())
        return hasher.hexdigest()

    def prefetch(self, ids: Ids) -> None:
        if self._stores:
            prefetch_objects(self._refs(ids, read_strings(self._listing, "names", ids)))

    @property
    def remote_bytes(self) -> float:
        if not self._stores:
            return 0
        sizes = self._listing.arrays.get("sizes")
        return _USUAL_BYTES if sizes is None else max(float(sizes.mean()), 1)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_mapped": None}

    def _paths(self, names: list[str]) -> list[str]:
        if self._stores:
            origin, folder = split(self._prefix)
            keys = (posixpath.normpath(posixpath.join("/", folder, name)) for name in names)
            return [origin + key for key in keys]
        return [name if name[0] == "/" else self._prefix + name for name in names]

    def _refs(self, ids: Ids, names: list[str]) -> list[ObjectRef]:
        assert self._stores is not None
        found = [self._stores.find(url) for url in self._paths(names)]
        if "objects" not in self._listing.arrays:
            return [ObjectRef(store, key, None, self._listing_version) for store, key in found]
        listed = zip(
            self._listing.arrays["objects"][ids].tolist(), read_strings(self._listing, "versions", ids), strict=True
        )
        return [
            ObjectRef(store, key, Object(key, size, version), version or self._listing_version)
            for (store, key), (size, version) in zip(found, listed, strict=True)
        ]

    @property
    def _listing_version(self) -> str:
        """The listing's time, which serves as the version of objects that have none."""
        return repr(self._listing.metadata["finished"])

    @property
    def _listing(self) -> ArrayFile:
        # Threads that race here each map the same records, so there is no lock for a fork to copy.
        if self._mapped is None:
            listing = self._open(self._contents)
            if _contents_of(listing) != self._contents:
                raise DataError(
                    f"{self._origin}: the data has changed since the dataset was made.\n"
                    "Restore it, or make the dataset again."
                )
            self._mapped = listing
        return self._mapped

    @property
    def _commits(self) -> list[str]:
        """The commits that the listing depends on. Jobs that read other commits must not replace it."""
        return self._stores.commits if self._stores else []

    def _open(self, contents: tuple[str, int] | None = None) -> ArrayFile:
        # Machines that share a home folder may each have their own data at the same path.
        key = [_VERSION, os.uname().nodename, self.tag, self._key, self._stores and self._stores.endpoints]
        return build_once(
            "listings",
            key + self._commits,
            build=lambda writer: self._build(writer) | {"finished": time.time()},
            is_fresh=lambda listing: _contents_of(listing) == contents or self._is_fresh(listing),
            task=f"listing {self._origin}",
        )


def _contents_of(listing: ArrayFile) -> tuple[str, int]:
    """The fingerprint leaves out objects' versions, since copies of the data must have the same one."""
    versions = listing.arrays.get("versions")
    return listing.metadata["fingerprint"], 0 if versions is None else zlib.crc32(versions.data)


def fingerprint_of(writer: ArrayWriter, *arrays: str, extra: object = None) -> str:
    """A hash of the names written so far, of these further arrays and of the JSON value `extra`."""
    return digest([[writer.digest(name) for name in ("names", "names.offsets", *arrays)], extra], size=8)
