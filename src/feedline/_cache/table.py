"""A finished folder of chunks, read as one."""

from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from feedline._cache.chunk_file import WHOLE, ChunkFile
from feedline._cache.mapped_chunks import MappedChunks
from feedline._cache.summary import reopen_summary
from feedline._plan.keys import Ids
from feedline._records.columns import Columns, View
from feedline._records.needs import Needs
from feedline._records.ragged import Ragged
from feedline._storage.array_file import ArrayFile, ArrayWriter, Metadata

FORMAT_VERSION = 1


class Table:
    """The summary says where each list of tokens lies, so a read touches no more of a chunk than the tokens."""

    def __init__(self, folder: Path, summary: ArrayFile) -> None:
        self.folder = folder
        self._arrays, self._metadata = summary.arrays, summary.metadata
        self._firsts = self._arrays["firsts"]
        sizes = np.diff(self._firsts)
        self._each = int(sizes[0]) if len(sizes) and (sizes[:-1] == sizes[0]).all() and sizes[-1] <= sizes[0] else 0
        """The records in every chunk but the last, unless they differ."""
        self._chunks = MappedChunks(folder, list(summary.metadata["pieces"]), summary.metadata["tokens"])
        self._tokens = self._chunks.tokens

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.folder,)

    def __len__(self) -> int:
        return int(self._firsts[-1])

    @property
    def digest(self) -> str:
        """A hash of the positions that the records had before bad ones were left out."""
        return str(self._metadata["digest"])

    def position(self, index: int) -> int:
        chunk = int(np.searchsorted(self._firsts, index, "right")) - 1
        return int(self._chunks[chunk].positions[index - self._firsts[chunk]])

    def lengths(self, name: str) -> tuple[Ids, str] | None:
        """The lengths of a column of tokens, and their digest."""
        column = self._metadata["tokens"].get(name)
        return column and (self._arrays[f"lengths/{name}"], column["digest"])

    def read(self, ids: Ids, needs: Needs | None = None) -> Sequence[Any]:
        chunks = ids // self._each if self._each else self._firsts.searchsorted(ids, "right") - 1
        if (names := self._metadata["columns"]) is None:
            places = zip(chunks.tolist(), (ids - self._firsts[chunks]).tolist(), strict=True)
            return [self._chunks[chunk].record(row) for chunk, row in places]
        if needs and needs.names.issubset(names):
            names = filter(needs.has, names)
        columns = {name: self._column(name, chunks, ids) for name in names}
        return list(columns[WHOLE]) if WHOLE in columns else Columns(columns, len(ids))

    def _column(self, name: str, chunks: Ids, ids: Ids) -> Sequence[Any]:
        if name not in self._tokens:
            return _Cells(self._chunks, name, chunks, ids - self._firsts[chunks])
        starts, lengths = self._arrays[f"starts/{name}"][ids], self._arrays[f"lengths/{name}"][ids]
        return Ragged(self._tokens[name], chunks, starts, lengths, self._metadata["tokens"][name]["form"])


def summarise(paths: Sequence[Path], writer: ArrayWriter) -> Metadata:
    """Reads the chunks' positions and offsets, and none of their values."""
    from xxhash import xxh3_64

    sizes, forms, positions = [0], [], xxh3_64()
    for chunk in map(ChunkFile, paths):
        sizes.append(len(chunk.positions))
        positions.update(chunk.positions.tobytes())
        forms += [chunk.forms] * (sizes[-1] > 0)
        for name, (_, offsets) in chunk.tokens.items():
            writer.append(f"starts/{name}", offsets[:-1])
            writer.append(f"lengths/{name}", np.diff(offsets).astype("<i4"))
    writer.append("firsts", np.cumsum(sizes))
    columns = list(forms[0]) if forms and all(list(other) == list(forms[0]) for other in forms) else None
    tokens = {
        name: {"form": forms[0][name], "digest": writer.digest(f"lengths/{name}")}
        for name in columns or ()
        if forms[0][name] not in ("native", "packed") and all(other[name] == forms[0][name] for other in forms)
    }
    return {"version": FORMAT_VERSION, "digest": positions.hexdigest(), "columns": columns, "tokens": tokens}


def _reopen(folder: Path) -> Table:
    return Table(folder, reopen_summary(folder))


class _Cells(View[Any]):
    """A column that costs nothing unless it is used."""

    def __init__(self, chunks: MappedChunks, name: str, numbers: Ids, rows: Ids) -> None:
        self._chunks, self._name, self._numbers, self._rows = chunks, name, numbers, rows

    def __len__(self) -> int:
        return len(self._rows)

    def item(self, index: int) -> Any:
        return self._chunks[self._numbers.item(index)].cell(self._name, self._rows.item(index))

    def part(self, rows: slice) -> "_Cells":
        return _Cells(self._chunks, self._name, self._numbers[rows], self._rows[rows])

    def to_read(self) -> Iterator[Any]:
        edges = np.flatnonzero(np.diff(self._numbers, prepend=-1, append=-1)).tolist()
        runs = ((self._chunks[self._numbers.item(start)], self._rows[start:stop]) for start, stop in pairwise(edges))
        return chain.from_iterable(chunk.cells(self._name, rows) for chunk, rows in runs)
