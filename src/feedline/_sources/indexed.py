"""The source behind every format that has many records in a file."""

import json
import os
from functools import cached_property
from hashlib import blake2b
from itertools import groupby
from typing import Any

import numpy as np

from feedline._errors import DataError, printable
from feedline._plan.keys import Ids
from feedline._sources.data_files import data_paths
from feedline._sources.formats.format import Format, MalformedError
from feedline._sources.index import VERSION, Index
from feedline._sources.source import Blocked, Unindexed
from feedline._sources.unindexed import FileBlocks
from feedline._storage.data_file import DataFile
from feedline._storage.paths import Paths, common_folder, parse_patterns

_SAMPLED_FILES = 32


class IndexedSource(Blocked):
    """The records of files, in the order of their relative paths.

    Making one lists the files. The index is built or mapped when it is first needed, and is left out of a pickle.
    """

    def __init__(self, format: Format, paths: Paths) -> None:
        patterns = parse_patterns(paths)
        self._format = format
        self._root = os.path.join(common_folder(patterns), "")
        self._origin = str(patterns[0]) if len(patterns) == 1 else self._root
        self._files = [DataFile.at(path) for path in data_paths(patterns, format.suffixes)]
        self._mapped: Index | None = None

    def __len__(self) -> int:
        return len(self._index)

    def read(self, ids: Ids) -> list[Any]:
        """Takes each block, or each file where the format allows, once from its start to its end."""
        index, order = self._index, np.argsort(ids, kind="stable")
        blocks, rows, spans = index.find(ids[order])
        records: list[Any] = []
        try:
            for _, run in groupby(index.files_of(blocks) if self._format.reads_by_span else blocks):
                part = slice(len(records), len(records) + len(list(run)))
                records.extend(self._format.read(index.block(blocks[part.start]), rows[part], spans[part]))
        except MalformedError as error:
            raise DataError(f"{printable(self.locate(int(ids[order[len(records)]])))}: {error}") from None
        return [records[place] for place in np.argsort(order).tolist()]

    def locate(self, index: int) -> str:
        [block], [row], spans = self._index.find(np.array([range(len(self))[index]]))
        file, span = self._index.block(block).file, spans[0] if spans else None
        line = self._index.lines_before(block) + (span[2] if span else row)
        return f"{file.path}, {self._format.place(file, line, span)}"

    def fingerprint(self) -> str:
        sizes = [file.size for file in self._files]
        return _digest([self._names(), sizes, self._index.records_by_file()], size=8)

    def stamp(self) -> str:
        """Costs one `stat` a file, and needs no index."""
        stamps = [(file.stamp, file.current_stamp()) for file in self._files]
        return _digest([VERSION, repr(self._format), self._names(), stamps], size=16)

    @cached_property
    def obstacle(self) -> str | None:
        """Looks into a few evenly spaced files."""
        for file in self._files[:: -(-len(self._files) // _SAMPLED_FILES)]:
            if obstacle := self._format.obstacle(file):
                return f"{printable(file.path.removeprefix(self._root))} {obstacle}"
        return None

    def block_starts(self) -> Ids:
        return self._index.block_starts

    def unindexed(self) -> Unindexed:
        return FileBlocks(self._format, self._files, self._names())

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_mapped": None}

    @property
    def _index(self) -> Index:
        # Threads that race here share the work as processes do, so there is no lock for a fork to copy.
        if self._mapped is None:
            self._mapped = Index(self._format, self._files, f"indexing {printable(self._origin)}")
        return self._mapped

    def _names(self) -> list[str]:
        return [file.path.removeprefix(self._root) for file in self._files]


def _digest(value: object, size: int) -> str:
    return blake2b(json.dumps(value).encode(), digest_size=size).hexdigest()
