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

SEGMENT_BYTES = 8 << 20

_SMALL_SEGMENT_BYTES = 256 << 10
_SEGMENTS_AHEAD = 4
_LARGE_BYTES, _LARGE_AT_ONCE = 1 << 20, 16  # A segment is in memory until it is checked.
_UNKNOWN = "unknown-"


@dataclass(frozen=True)
class RemoteFile(DataFile):
    """An object in a store. Its path is its URL without credentials, and its stamp is its size and version.

    It is fetched in segments, each one request and one entry of the cache. Its `extents` are cut into segments of about
    8 MiB, and what lies outside them into small ones. They change what a read costs and never what it gives.
    """

    store: Store = field(repr=False)
    extents: tuple[Range, ...] | None = field(default=None, compare=False)
    """The ranges that will be read. None means the whole file."""

    is_remote = True

    @classmethod
    def of(cls, store: Store, found: Object) -> Self:
        # Nothing would tell that the cached segments of an object with no version are stale, so no later run uses them.
        return cls(
            store.url(found.key), found.size, (found.size, found.version or _UNKNOWN + os.urandom(8).hex()), store
        )

    @property
    def version(self) -> str:
        return "" if (version := str(self.stamp[1])).startswith(_UNKNOWN) else version

    def current_stamp(self) -> tuple[int | str, ...]:
        """The stamp from the listing. Every fetch checks it, so cached segments are of that version."""
        return self.stamp

    def within(self, *extents: Range) -> Self:
        return replace(self, extents=tuple((max(start, 0), min(stop, self.size)) for start, stop in extents))

    def whole(self) -> Self:
        return replace(self, extents=None)

    def prefetch(self) -> None:
        for start, stop in self._extents:
            for segment in self._segments(start, stop):
                self._start(segment)

    def read_ranges(self, ranges: Sequence[Range]) -> list[bytes]:
        found: list[list[bytes]] = [[] for _ in ranges]
        wanted: dict[Range, list[tuple[int, Range]]] = {}
        for number, (start, stop) in enumerate(ranges):
            stop = min(stop, self.size)
            while start < stop:
                low, high = segment = self._segment_at(start)
                wanted.setdefault(segment, []).append((number, (start - low, min(stop, high) - low)))
                start = high
        for segment, parts in sorted(wanted.items()):
            if parts[0][1][0] == 0:  # A read that passes the start of a segment is most likely one of many in order.
                self._read_ahead(segment)
            with block_cache.entry(self._key(segment), partial(self._fill, segment)) as entry:
                for (number, _), data in zip(parts, entry.read_ranges([part for _, part in parts]), strict=True):
                    found[number].append(data)
        return [b"".join(parts) for parts in found]

    @property
    def _extents(self) -> tuple[Range, ...]:
        return ((0, self.size),) if self.extents is None else self.extents

    def _segment_at(self, position: int) -> Range:
        for start, stop in self._extents:
            if start <= position < stop:
                size = -(-(stop - start) // max(round((stop - start) / SEGMENT_BYTES), 1))
                low = position - (position - start) % size
                return low, min(low + size, stop)
        low = position - position % _SMALL_SEGMENT_BYTES
        return low, min(low + _SMALL_SEGMENT_BYTES, self.size)

    def _segments(self, start: int, stop: int) -> Iterator[Range]:
        while start < stop:
            yield (segment := self._segment_at(start))
            start = segment[1]

    def _key(self, segment: Range) -> block_cache.Key:
        return "piece", self.identity, segment  # The tag is part of stored keys.

    def _start(self, segment: Range) -> None:
        background.hint(self._key(segment), partial(self._provide, segment))

    def _provide(self, segment: Range) -> None:
        with _large if segment[1] - segment[0] > _LARGE_BYTES else nullcontext():
            block_cache.provide(self._key(segment), partial(self._fill, segment))

    def _read_ahead(self, segment: Range) -> None:
        end = next((stop for start, stop in self._extents if start <= segment[0] < stop), 0)
        for following in islice(self._segments(segment[1], end), _SEGMENTS_AHEAD):
            self._start(following)

    def _fill(self, segment: Range, sink: block_cache.Sink) -> None:
        key = self.path.removeprefix(f"{self.store.origin}/")
        sink.write(self.store.get(key, segment, Object(key, self.size, self.version)))


_large = threading.Semaphore(_LARGE_AT_ONCE)
