"""The source behind `megatron` and `tokens`."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np

from feedline._errors import DataError, printable
from feedline._pickling import without_cached
from feedline._plan.keys import Ids
from feedline._plan.order import by_value
from feedline._records.columns import Columns
from feedline._sources.source import ROW_BITS, BlockSource, Unindexed
from feedline._sources.tokens.documents import VERSION, TokenFormat
from feedline._sources.tokens.files import FIELD, TokenFiles
from feedline._storage.array_file import ArrayFile
from feedline._storage.background import DaemonPool
from feedline._storage.build_once import cached_path, open_cached
from feedline._storage.build_together import Append, Part, build_together
from feedline._storage.paths import Paths
from feedline._storage.remote.tree import Options

_REMOTE_THREADS, _LOCAL_THREADS = 16, 2
_PART_RECORDS, _AT_ONCE = 1 << 24, 1 << 18
_QUICKLY_LISTED = 1 << 22


class TokenSource(BlockSource):
    """`{"input_ids"}` for each record of the files, in the order of their relative paths.

    Making one lists the files, and its length takes their headers. `lengths` goes through all their records' entries
    once, and stores 12 bytes for each, which reads then use too.
    """

    record_inputs = "the files, or eos=, length= or dtype= in tokens()"

    def __init__(self, format: TokenFormat, paths: Paths, options: Options = None, split: str | None = None) -> None:
        self.file_set = TokenFiles(format, paths, options, split)
        self.only_copies = not self.file_set.is_remote

    @property
    def counts_by_scanning(self) -> bool:
        return self.file_set.format.scans

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def read(self, ids: Ids) -> Columns:
        self.prefetch(ids)  # Fetches the blocks in parallel even if no loader has prefetched them.
        table = vars(self).get("_table") or self._table_if_cheap
        spans = (table.arrays["starts"][ids], table.arrays["lengths"][ids]) if table else None
        return self.file_set.read(*self._find(ids), spans)

    def lengths(self, field: str) -> tuple[Ids, str] | None:
        from xxhash import xxh3_128_hexdigest

        if field != FIELD:
            return None
        return self._table.arrays["lengths"], xxh3_128_hexdigest(self._table.arrays["digests"].data)

    def prefetch(self, ids: Ids) -> None:
        if self.file_set.is_remote:
            self.file_set.prefetch(self._block_starts.searchsorted(ids, "right") - 1)

    @property
    def remote_bytes(self) -> float:
        return self.file_set.size / max(len(self), 1) if self.file_set.is_remote else 0

    def locate(self, index: int) -> str:
        files, rows = self._find(np.array([range(len(self))[index]]))
        return self.file_set.locate(files.item(), rows.item())

    def fingerprint(self) -> str:
        return self.file_set.fingerprint(self.file_set.format.key, np.diff(self._firsts).tolist())

    def stamp(self) -> str:
        return self.file_set.stamp(VERSION, self.file_set.format.key)

    @property
    def random_access_cost(self) -> str | None:
        files = self.file_set
        return f"{printable(files.files[0].path.removeprefix(files.root))} is remote" if files.is_remote else None

    def block_starts(self) -> Ids:
        return self._block_starts

    def cache_bytes(self, blocks: int) -> int:
        return self.file_set.cache_bytes(blocks)

    def unindexed(self) -> Unindexed:
        return _Blocks(self.file_set)

    def __getstate__(self) -> dict[str, Any]:
        """The counts travel, so that a worker opens only the files that it reads."""
        return without_cached(self) | {name: value for name, value in vars(self).items() if name == "_firsts"}

    def _find(self, ids: Ids) -> tuple[Ids, Ids]:
        files = self._firsts[1:].searchsorted(ids, "right")
        return files, ids - self._firsts[files]

    @cached_property
    def _firsts(self) -> Ids:
        """The number of each file's first record, followed by the total."""
        files = self.file_set
        with DaemonPool(_REMOTE_THREADS if files.is_remote else _LOCAL_THREADS, "feedline-index") as pool:
            return np.cumsum([0, *pool.map(lambda file: len(files.open(file)), range(len(files.files)))])

    @cached_property
    def _block_starts(self) -> Ids:
        return self.file_set.block_edges(np.diff(self._firsts))

    @cached_property
    def _table(self) -> ArrayFile:
        """Every record's span, checked, and a hash of each run of lengths."""
        return build_together("indexes", self._key, plan=self._plan, task=f"indexing {self.file_set.origin}")

    @cached_property
    def _table_if_cheap(self) -> ArrayFile | None:
        """Without the table, a read looks into the index of each file that it touches, which takes longer."""
        if not self.file_set.is_remote and len(self.file_set.files) > 1 and len(self) <= _QUICKLY_LISTED:
            with suppress(DataError):  # A damaged entry should fail only the reads of its own record.
                return self._table
        return open_cached(cached_path("indexes", self._key))

    @property
    def _key(self) -> list[object]:
        return ["token spans", VERSION, self.file_set.format.key, [file.identity for file in self.file_set.files]]

    def _plan(self) -> list[Part]:
        return [partial(self._spans_from, first) for first in range(0, max(len(self), 1), _PART_RECORDS)]

    def _spans_from(self, first: int) -> Iterator[Append]:
        from xxhash import xxh3_128

        stop, digest = min(first + _PART_RECORDS, len(self)), xxh3_128()
        yield from (("starts", np.empty(0, "<i8")), ("lengths", np.empty(0, "<i4")))
        for file in np.flatnonzero((self._firsts[1:] > first) & (self._firsts[:-1] < stop)).tolist():
            documents, before = self.file_set.open(file), int(self._firsts[file])
            rows = range(max(first - before, 0), min(stop - before, len(documents)))
            for start in rows[::_AT_ONCE]:
                starts, lengths = documents.spans(np.arange(start, min(start + _AT_ONCE, rows.stop)))
                digest.update((lengths := lengths.astype("<i4")).data)
                yield from (("starts", starts), ("lengths", lengths))
        yield "digests", np.frombuffer(digest.digest(), np.uint8)


class _Blocks(Unindexed):
    """A stream's view of the files, which opens each only when a lane reaches it."""

    def __init__(self, files: TokenFiles) -> None:
        self._set = files

    __getstate__ = without_cached

    @cached_property
    def sizes(self) -> Ids:
        return np.diff(self._set.block_edges(self._set.sizes))

    def count(self, block: int) -> int:
        return len(self._set.rows_of(block))

    def name(self, block: int) -> str:
        return str(self._set.files[self._set.file_of(block)])

    def prefetch(self, ids: Ids) -> None:
        self._set.prefetch(ids >> ROW_BITS)

    def cache_bytes(self, blocks: int) -> int:
        return self._set.cache_bytes(blocks)

    def read(self, ids: Ids) -> Columns:
        return self._set.read(*self._find(ids))

    def locate(self, index: int) -> str:
        files, rows = self._find(np.array([index]))
        return self._set.locate(files.item(), rows.item())

    def fingerprint(self) -> str:
        return self._set.fingerprint(self._set.format.key)

    def _find(self, ids: Ids) -> tuple[Ids, Ids]:
        files, rows = np.empty_like(ids), ids & ((1 << ROW_BITS) - 1)
        for block, places in by_value(ids >> ROW_BITS):
            files[places] = self._set.file_of(block)
            rows[places] += self._set.rows_of(block).start
        return files, rows
