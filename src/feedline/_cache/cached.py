"""The sources behind `cache` and `shared`."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from feedline._cache.chunk_file import encode
from feedline._cache.identity import identity_of
from feedline._cache.pass_work import Read
from feedline._cache.passes import Pass
from feedline._cache.summary import SUMMARY, open_summary, write_summary
from feedline._cache.table import FORMAT_VERSION, Table, summarise
from feedline._ops.reader import Reader
from feedline._plan.keys import Ids
from feedline._plan.order import Order, Picks
from feedline._records.needs import Needs
from feedline._records.values import copied, size_of
from feedline._sources.source import MappedFields, Source, VersionedSource
from feedline._storage.array_file import ArrayFile
from feedline._storage.atomic import partial_path, remove, remove_partials
from feedline._storage.build_once import open_or_build
from feedline._storage.cache_errors import with_retries
from feedline._storage.cache_folder import cache_folder
from feedline._storage.chunked_build import publish
from feedline._storage.permissions import make_folder

_SHARED_CHUNK_BYTES = 16 << 20
_SHARED_PATIENCE = 300.0  # The user's function may hold the GIL for minutes, as `json.load` does, and so touch no lock.


class Stored(VersionedSource):
    """Records in a table that is built at first use."""

    only_copies = True

    @property
    @abstractmethod
    def table(self) -> Table: ...

    def __len__(self) -> int:
        return len(self.table)

    def read(self, ids: Ids, needs: Needs | None = None) -> Sequence[Any]:
        return self.table.read(ids, needs)

    def only(self, needs: Needs) -> VersionedSource:
        return MappedFields(self, partial(self.read, needs=needs), self.stamp)

    def lengths(self, field: str) -> tuple[Ids, str] | None:
        return self.table.lengths(field)

    def stamp(self) -> str:
        return self.table.folder.name


class Cached(Stored):
    record_inputs = "the files, where cache() is called, or a pack(), filter(), slice or skip_errors() before it"

    def __init__(self, over: Pass, root: Path | None) -> None:
        self._pass = over
        self._root = root
        self._origin: tuple[Source, Order] | None = (over.reader.source, over.order)

    @cached_property
    def table(self) -> Table:
        folder = (self._root or cache_folder() / "caches") / identity_of(FORMAT_VERSION, self._pass.key)
        summary = with_retries(folder, "storing a cache", lambda: open_summary(folder) or self._build(folder))
        table = Table(folder, summary)
        self._pass.check_dropped(self._pass.length - len(table), folder)
        return table

    @cached_property  # So it is no part of the key of a function that captures this cache.
    def dir(self) -> Path | None:
        """The folder that the user chose, if any."""
        return self._root

    @property
    def dropped(self) -> int:
        """How many records `skip_errors` left out before the last one."""
        return len(self) and self.table.position(len(self) - 1) + 1 - len(self)

    def locate(self, index: int) -> str:
        position = self.table.position(index)
        if self._origin is None:
            return f"record {position}"
        source, order = self._origin
        return Reader(source).locate(order.resolve(Picks.at(np.array([position]), 0)), 0)

    def fingerprint(self) -> str:
        return self._fingerprint

    @cached_property
    def _fingerprint(self) -> str:
        """Covers only the records' numbering, so that a state still loads after the cache is rebuilt."""
        return f"{self._pass.reader.source.fingerprint()} {self._pass.order} {self.table.digest}"

    def __getstate__(self) -> dict[str, Any]:
        """Once it is built, workers need neither the functions nor the records in memory that it was built from."""
        if "table" not in vars(self):
            return vars(self)
        is_light = self._origin is not None and isinstance(self._origin[0], VersionedSource)
        origin = self._origin if is_light else None
        return {"table": self.table, "dir": self.dir, "_fingerprint": self._fingerprint, "_origin": origin}

    def _build(self, folder: Path) -> ArrayFile:
        about = f"caching {self._pass.description}"
        chunks = self._pass.build(folder, ".arrow", encode, about)
        return write_summary(folder, chunks, about, partial(summarise, chunks))


class Shared(Stored):
    record_inputs = "the name in shared(), or the records that its function gives"

    def __init__(self, build: Callable[[], Any], name: str) -> None:
        self._build = build
        self._name = name

    @cached_property
    def table(self) -> Table:
        folder, about = cache_folder() / "shared" / identity_of(FORMAT_VERSION, self._name, self._build), self._about
        find, build = partial(open_summary, folder), partial(self._write, folder)
        attempt = partial(open_or_build, find, build, folder.with_suffix(".lock"), about, _SHARED_PATIENCE)
        return Table(folder, with_retries(folder.parent, about, attempt))

    def locate(self, index: int) -> str:
        return f"record {index} of {self._name!r}"

    def fingerprint(self) -> str:
        return self._name

    def __getstate__(self) -> dict[str, Any]:
        return {"table": self.table, "_name": self._name} if "table" in vars(self) else vars(self)

    @property
    def _about(self) -> str:
        return f"building {self._name!r}"

    def _write(self, folder: Path) -> ArrayFile | None:
        """Publishes a whole folder at once, since two builds may give their records in different orders."""
        if folder.exists() and not open_summary(folder):  # A builder that was taken over may have just finished.
            remove(folder)
        make_folder(draft := partial_path(folder))
        try:
            chunks: list[Path] = []
            for read in self._reads():
                chunks.append(draft / f"{len(chunks):06}.arrow")
                publish(chunks[-1], [encode([read])], self._about)
            write_summary(draft, chunks, self._about, partial(summarise, chunks))
            draft.rename(folder)
        except OSError:
            if not (folder / SUMMARY).exists():  # Otherwise another process has finished first.
                raise
        finally:
            remove(draft)
        remove_partials(folder)
        return open_summary(folder)

    def _reads(self) -> Iterator[Read]:
        records, first = self._records(), 0
        while batch := _up_to(records, _SHARED_CHUNK_BYTES):
            span = range(first, first + len(batch))
            yield Read(batch, np.array(span), span, partial(self._locate_in, span))
            first = span.stop

    def _locate_in(self, span: range, index: int) -> str:
        return self.locate(span[index])

    def _records(self) -> Iterator[Any]:
        built = self._build()
        if isinstance(built, str | bytes | Mapping) or not any(hasattr(built, a) for a in ("__iter__", "__getitem__")):
            raise TypeError(f"shared's function must return or yield records, and it gave a {type(built).__name__}.")
        # A map-style dataset need not raise IndexError at its end.
        return iter(built) if hasattr(built, "__iter__") else map(built.__getitem__, range(len(built)))


def _up_to(records: Iterator[Any], size: int) -> list[Any]:
    taken = []
    for record in records:
        taken.append(copied(record))  # A generator may yield one dict again and again.
        if (size := size - 64 - size_of(record)) <= 0:
            break
    return taken
