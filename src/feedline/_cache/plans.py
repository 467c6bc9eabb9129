"""Stored plans: arrays that follow from records' lengths, values or ids, built once and mapped by all."""

import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from feedline._cache.cached import Cached
from feedline._ops.reader import Reader
from feedline._storage.array_file import ArrayFile, ArrayWriter, Metadata
from feedline._storage.atomic import remove
from feedline._storage.build_once import build_once, cached_path, open_cached
from feedline._storage.build_together import Part, build_together
from feedline._storage.cache_folder import is_shared
from feedline._storage.stored_arrays import StoredArrays, write

_KIND = "plans"
_VERSION = 1
_SMALL_TABLE = 1 << 14  # Records. For fewer, each process builds a table in a moment, and a pickle can hold it.


@dataclass(frozen=True)
class Plans:
    """The plans of the numbers with this digest. Each is named by `what`: JSON of all else that it depends on.

    They lie in `root`, the `dir` of the records' cache. Without one, or if it is read-only, they lie in the cache
    folder, where release 0.1.0 put them all.
    """

    digest: str
    root: Path | None

    def find(self, what: list[Any]) -> ArrayFile | None:
        return next(filter(None, map(open_cached, self._paths(what))), None)

    def build_once(self, what: list[Any], build: Callable[[ArrayWriter], Metadata], task: str) -> ArrayFile:
        return self.find(what) or build_once(_KIND, self._key(what), build=build, task=task, root=self._writable_root)

    def table(self, what: list[Any], records: int, build: Callable[[], ArrayFile], task: str) -> StoredArrays:
        """Arrays that `build` makes in memory, and that workers get without it. They are stored if there are many."""
        if records < _SMALL_TABLE:
            return StoredArrays(build())
        for path in self._paths(what):
            if file := open_cached(path):
                return StoredArrays(file, path)
        key, root = self._key(what), self._writable_root
        file = build_once(_KIND, key, build=lambda writer: write(build(), writer), task=task, root=root)
        return StoredArrays(file, cached_path(_KIND, key, root))

    def build_together(
        self, what: list[Any], parts: Sequence[Part], task: str, cumulative: Collection[str]
    ) -> ArrayFile:
        return self.find(what) or build_together(
            _KIND, self._key(what), plan=lambda: parts, task=task, root=self._writable_root, cumulative=cumulative
        )

    def discard(self, what: list[Any]) -> None:
        """Removes a plan, unless it is on a shared file system, where that could crash a machine which maps it."""
        for path in self._paths(what):
            if path.exists() and not is_shared(path.parent):
                remove(path)

    def _key(self, what: list[Any]) -> list[Any]:
        return [_VERSION, self.digest, *what]

    def _paths(self, what: list[Any]) -> list[Path]:
        return [cached_path(_KIND, self._key(what), root) for root in dict.fromkeys([self.root, None])]

    @property
    def _writable_root(self) -> Path | None:
        if self.root is None:
            return None
        folder = self.root / _KIND if os.path.lexists(self.root / _KIND) else self.root
        return self.root if os.path.isdir(folder) and os.access(folder, os.W_OK | os.X_OK) else None


def root_of(reader: Reader) -> Path | None:
    """The `dir` of the records' cache, if they have one."""
    return reader.source.dir if isinstance(reader.source, Cached) else None
