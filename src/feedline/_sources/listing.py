"""What the sources with one file a record share: a list of names that a machine builds once and every rank maps."""

import json
import os
from abc import abstractmethod
from hashlib import blake2b
from typing import Any

from feedline._errors import DataError, printable
from feedline._plan.keys import Ids
from feedline._sources.columns import Columns
from feedline._sources.file_bytes import FileBytes
from feedline._sources.source import Stamped
from feedline._storage.array_file import ArrayFile, ArrayWriter, Metadata
from feedline._storage.build_once import build_once
from feedline._storage.stamp import stamp
from feedline._storage.strings import read_strings

_VERSION = 1  # Raise it when the layout changes, or the rules for what is listed.
_STAMPED_AT_ONCE = 1 << 16


class ListedSource(Stamped):
    """Files named in a listing, which holds the strings "names" and may hold the array "labels".

    It pickles without the listing. A copy maps it again at its first read, and refuses one with other records.
    """

    def __init__(self, root: str, *, origin: str, key: object) -> None:
        """Names are relative to `root`. `origin` is what messages call the data, and `key` tells it from other data."""
        self._prefix = os.path.join(root, "")
        self._origin = printable(origin)
        self._key = key
        self._mapped: ArrayFile | None = self._open()
        self._length = len(self._mapped.arrays["names.offsets"]) - 1
        self._fingerprint: str = self._mapped.metadata["fingerprint"]

    @abstractmethod
    def _build(self, writer: ArrayWriter) -> Metadata:
        """Write the listing. The metadata must hold its "fingerprint"."""

    @abstractmethod
    def _is_fresh(self, listing: ArrayFile) -> bool:
        """Whether the data is as it was when listed. Every rank asks this, so it must be cheap."""

    def __len__(self) -> int:
        return self._length

    def locate(self, index: int) -> str:
        index = range(len(self))[index]
        return self._contents(read_strings(self._listing, "names", slice(index, index + 1))).paths[0]

    def fingerprint(self) -> str:
        return self._fingerprint

    def stamp(self) -> str:
        """Costs one `stat` a file."""
        digest = blake2b(self._fingerprint.encode(), digest_size=16)
        for start in range(0, len(self), _STAMPED_AT_ONCE):
            names = read_strings(self._listing, "names", slice(start, start + _STAMPED_AT_ONCE))
            digest.update(json.dumps([stamp(path) for path in self._contents(names).paths]).encode())
        return digest.hexdigest()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_mapped": None}

    def _labelled_images(self, ids: Ids) -> Columns:
        names = read_strings(self._listing, "names", ids)
        labels = self._listing.arrays["labels"][ids]
        return Columns({"image": self._contents(names), "label": labels, "path": names}, len(names))

    def _contents(self, names: list[str]) -> FileBytes:
        return FileBytes([name if name[0] == "/" else self._prefix + name for name in names])

    @property
    def _listing(self) -> ArrayFile:
        # Threads that race here each map the same records, so there is no lock for a fork to copy.
        if self._mapped is None:
            listing = self._open(self._fingerprint)
            if listing.metadata["fingerprint"] != self._fingerprint:
                raise DataError(
                    f"{self._origin}: the data has changed since the dataset was made.\n"
                    "Restore it, or make the dataset again."
                )
            self._mapped = listing
        return self._mapped

    def _open(self, fingerprint: str | None = None) -> ArrayFile:
        # Machines that share a home folder may each have their own data at the same path.
        key = [_VERSION, os.uname().nodename, type(self).__name__, self._key]
        return build_once(
            "listings",
            key,
            build=self._build,
            is_fresh=lambda listing: listing.metadata["fingerprint"] == fingerprint or self._is_fresh(listing),
            task=f"listing {self._origin}",
        )


def fingerprint_of(writer: ArrayWriter, *arrays: str, extra: object = None) -> str:
    """A hash of the names written so far, of these further arrays and of the JSON value `extra`."""
    digests = [writer.digest(name) for name in ("names", "names.offsets", *arrays)]
    return blake2b(json.dumps([digests, extra]).encode(), digest_size=8).hexdigest()
