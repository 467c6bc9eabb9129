"""An object as a data file, read through the block cache."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Self

from feedline._storage import block_cache
from feedline._storage.background import background
from feedline._storage.data_file import DataFile
from feedline._storage.ranges import Range
from feedline._storage.remote.client import Object
from feedline._storage.remote.store import Store

PIECE_BYTES = 8 << 20

_STRAY_BYTES = 256 << 10
_PIECES_AHEAD = 4
_LARGE_BYTES, _LARGE_AT_ONCE = 1 << 20, 16  # A piece is in memory until it is checked.
_UNKNOWN = "unknown-"


@dataclass(frozen=True)
class RemoteFile(DataFile):
    """Its path is its URL less any credentials, and its stamp is its size and version.

    It is fetched in pieces, each one request and one entry of the cache. Its `extents` are cut into pieces of about
    8 MiB, and what lies outside them into small ones. They change what a read costs and never what it gives.
    """

    store: Store = field(repr=False)
    extents: tuple[Range, ...] | None = field(default=None, compare=False)
    """By default, the whole file."""

    is_remote = True

    @classmethod
    def of(cls, store: Store, found: Object) -> Self:
        # Nothing would tell that the cached pieces of an object with no version are stale, so no later run uses them.
        return cls(
            store.url(found.key), found.size, (found.size, found.version or _UNKNOWN + os.urandom(8).hex()), store
        )

    @property
    def version(self) -> str:
        return "" if (version := str(self.stamp[1])).startswith(_UNKNOWN) else version

    def current_stamp(self) -> tuple[int | str, ...]:
        """As listed. Every fetch checks it, and what is in the cache is of that version."""
        return self.stamp

    def within(self, *extents: Range) -> Self:
        return replace(self, extents=tuple((max(start, 0), min(stop, self.size)) for start, stop in extents))

    def whole(self) -> Self:
        return replace(self, extents=None)

    def prefetch(self) -> None:
        for start, stop in self._extents:
            for piece in self._pieces(start, stop):
                self._start(piece)

    def read_ranges(self, ranges: Sequence[Range]) -> list[bytes]:
        found: list[list[bytes]] = [[] for _ in ranges]
        wanted: dict[Range, list[tuple[int, Range]]] = {}
        for number, (start, stop) in enumerate(ranges):
            stop = min(stop, self.size)
            while start < stop:
                low, high = piece = self._piece_at(start)
                wanted.setdefault(piece, []).append((number, (start - low, min(stop, high) - low)))
                start = high
        for piece, parts in sorted(wanted.items()):
            if parts[0][1][0] == 0:  # A read that passes the start of a piece is most likely one of many in order.
                self._read_ahead(piece)
            with block_cache.entry(self._key(piece), partial(self._fill, piece)) as entry:
                for (number, _), data in zip(parts, entry.read_ranges([part for _, part in parts]), strict=True):
                    found[number].append(data)
        return [b"".join(parts) for parts in found]

    @property
    def _extents(self) -> tuple[Range, ...]:
        return ((0, self.size),) if self.extents is None else self.extents

    def _piece_at(self, position: int) -> Range:
        for start, stop in self._extents:
            if start <= position < stop:
                size = -(-(stop - start) // max(round((stop - start) / PIECE_BYTES), 1))
                low = position - (position - start) % size
                return low, min(low + size, stop)
        low = position - position % _STRAY_BYTES
        return low, min(low + _STRAY_BYTES, self.size)

    def _pieces(self, start: int, stop: int) -> Iterator[Range]:
        while start < stop:
            yield (piece := self._piece_at(start))
            start = piece[1]

    def _key(self, piece: Range) -> block_cache.Key:
        return "piece", self.identity, piece

    def _start(self, piece: Range) -> None:
        background.hint(self._key(piece), partial(self._provide, piece))

    def _provide(self, piece: Range) -> None:
        with _large if piece[1] - piece[0] > _LARGE_BYTES else nullcontext():
            block_cache.provide(self._key(piece), partial(self._fill, piece))

    def _read_ahead(self, piece: Range) -> None:
        end = next((stop for start, stop in self._extents if start <= piece[0] < stop), 0)
        for following in islice(self._pieces(piece[1], end), _PIECES_AHEAD):
            self._start(following)

    def _fill(self, piece: Range, sink: block_cache.Sink) -> None:
        key = self.path.removeprefix(f"{self.store.origin}/")
        sink.write(self.store.get(key, piece, Object(key, self.size, self.version)))


_large = threading.Semaphore(_LARGE_AT_ONCE)
