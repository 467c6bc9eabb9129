"""Megatron's pairs. The .bin holds the tokens end to end, and the .idx says where its sequences and documents lie:

magic | version | type of token | sequences | entries | int32 sizes | int64 byte offsets | int64 entries | int8 modes

The entries are each document's first sequence, and then the number of sequences. Only multimodal data has modes.
fairseq, where the format comes from, writes neither the entries nor their count.
"""

import struct
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from feedline._errors import DataError
from feedline._plan.keys import Ids
from feedline._sources.tokens.documents import Documents, Spans, TokenFormat
from feedline._storage.compression import compression_of
from feedline._storage.data_file import DataFile
from feedline._storage.file_array import FileArray

MAGIC = b"MMIDIDX\0\0"
PAIR = (".bin", ".idx")

_HEADER, _FAIRSEQ_HEADER = struct.Struct("<9sQBQQ"), struct.Struct("<9sQBQ")
# Releases disagree on which of 6 and 7 is float32, so the size of the .bin decides. 9 and 10 are fairseq's.
_TYPES = {1: "u1", 2: "i1", 3: "i2", 4: "i4", 5: "i8", 6: "f8 f4", 7: "f4 f8", 8: "u2", 9: "u4", 10: "u8"}
_INT32, _INT64 = np.dtype("<i4"), np.dtype("<i8")
_LAST_SEQUENCES = 64
_AGAIN = "Copy the pair again, or write it again."


@dataclass(frozen=True)
class Megatron(TokenFormat):
    tag = "Megatron"
    suffixes = (".bin",)

    def sidecars(self, path: str) -> Sequence[str]:
        return [f"{path.removesuffix('.bin')}.idx"] if path.endswith(".bin") else []

    def owner(self, path: str) -> str:
        return f"{path.removesuffix('.idx')}.bin" if path.endswith(".idx") else path

    def open(self, file: DataFile) -> Documents:
        if not file.sidecars:
            raise DataError(f"{file}: not named *.bin or *.idx, as Megatron's files are.\nName only those.")
        return _Pair(file, file.sidecars[0].within())


class _Pair(Documents):
    """Opening one reads its header and last entries. Every other entry is checked when its document is read."""

    def __init__(self, data: DataFile, index: DataFile) -> None:
        self._data, self._index = data, index
        start, types, sequences, entries = _header(index)
        self._sizes = FileArray(index, _INT32, start, sequences)
        self._offsets = FileArray(index, _INT64, self._sizes.end, sequences)
        self._entries = FileArray(index, _INT64, self._offsets.end, entries)
        self._require_whole_index()
        self._ended, self._loose_from = self._last_entry()
        self.tokens = self._tokens([np.dtype(f"<{each}") for each in types.split()])

    def __len__(self) -> int:
        """Sequences that no `end_document` followed are a document each, as `GPTDataset` takes all of them."""
        return self._ended + self._sizes.count - self._loose_from

    def _spans(self, rows: Ids) -> Spans:
        self._index.require_unchanged()
        (first, beyond), count, width = self._sequences(rows), self._sizes.count, self.tokens.dtype.itemsize
        self._require(rows, (first >= 0) & (first <= beyond) & (beyond <= count))
        if not count:
            return np.zeros_like(rows), np.zeros_like(rows)
        # Sequences lie end to end, so the sizes of a document's first and last ones confirm its two offsets.
        outer = np.clip([first] if (beyond - first == 1).all() else [first, beyond - 1], 0, count - 1)
        starts, stops = self._offsets[outer], self._bytes_before(outer + 1)
        agree = (starts >= 0) & (starts <= stops) & (stops - starts == self._sizes[outer] * np.array([width]))
        start, stop = np.where(first < count, starts[0], stops[0]), np.where(beyond > 0, stops[-1], starts[-1])
        is_inside = (start <= stop) & (stop <= self._data.size) & ((start | stop) & (width - 1) == 0)
        self._require(rows, agree.all(axis=0) & is_inside)
        return start // width, (stop - start) // width

    def _sequences(self, rows: Ids) -> Ids:
        """Each document's first sequence, and below that the one after its last."""
        edges = np.array([rows, rows + 1])
        ended = np.minimum(edges, self._ended)
        return np.asarray(self._entries[ended] + (edges - ended) if self._ended else edges)

    def _bytes_before(self, sequences: Ids) -> Ids:
        count = self._offsets.count
        return np.where(sequences < count, self._offsets[np.minimum(sequences, count - 1)], self._data.size)

    def _require(self, rows: Ids, is_sound: Ids) -> None:
        if not is_sound.all():
            raise self._damaged(int(rows[is_sound.argmin()]))

    def _damaged(self, row: int) -> DataError:
        return DataError(f"{self._index}, document {row}: its entries contradict each other.\n{_AGAIN}")

    def _require_whole_index(self) -> None:
        size, needed, sequences = self._index.size, self._entries.end, self._sizes.count
        if size not in (needed, needed + sequences):
            row = max((size - self._entries.offset) // _INT64.itemsize - 1, 0)
            fault = f", document {row}: cut short" if size < needed else ": of the wrong size"
            raise DataError(
                f"{self._index}{fault}. It has {size:,} bytes, and its header describes {needed:,}, "
                f"for {sequences:,} sequences.\n{_AGAIN}"
            )

    def _last_entry(self) -> tuple[int, int]:
        """How many documents were ended, and how many sequences they hold."""
        if not self._entries.count:
            return 0, 0
        ended = self._entries.count - 1
        first, last = (self._entries.read(row, row + 1).item() for row in (0, ended))
        # Zeros at the end are what a broken download leaves, if it set the file's size first.
        if first or not 0 <= last <= self._sizes.count or (ended and self._sizes.count and not last):
            raise self._damaged(0 if first else ended - 1)
        return ended, last

    def _tokens(self, types: list[np.dtype[np.generic]]) -> FileArray:
        """The .bin, as the type with which the last sequences end where it does."""
        size, count = self._data.size, self._sizes.count
        first = max(count - _LAST_SEQUENCES, 0)
        start, tokens = sum(self._offsets.read(first, first + 1).tolist()), sum(self._sizes.read(first, count).tolist())
        for dtype in types:
            if start + tokens * dtype.itemsize == size:
                return FileArray(self._data, dtype, 0, size // dtype.itemsize)
        needed = start + tokens * types[0].itemsize
        row = self._first_beyond(types[0].itemsize) if size < needed else max(len(self) - 1, 0)
        raise DataError(
            f"{self._data}, document {row}: {'cut short' if size < needed else 'more follows this last document'}. "
            f"The file has {size:,} bytes, and {self._index} describes {needed:,} as {types[0].name}.\n"
            "Copy the pair again, and check that both files come from one run."
        )

    def _first_beyond(self, width: int) -> int:
        """The first document that ends past the end of the .bin."""

        def end_of(row: int) -> int:
            last = np.clip(self._sequences(np.array([row]))[1] - 1, 0, self._sizes.count - 1)
            return int(self._offsets[last][0]) + int(self._sizes[last][0]) * width

        return bisect_right(range(len(self)), self._data.size, key=end_of)


def _header(index: DataFile) -> tuple[int, str, int, int]:
    """Its size, the tokens' possible types, and the numbers of sequences and of entries."""
    head = index.read(0, _HEADER.size)
    if head.startswith(b"TNTIDX"):
        raise DataError(
            f'{index}: in the "lazy" or "cached" layout of early Megatron and fairseq, which is not read.\n'
            "Write it again with --dataset-impl mmap."
        )
    if not MAGIC.startswith(head[: len(MAGIC)]):
        remedy = "Unpack it" if compression_of(index) else "Read a .bin that has no index with tokens()"
        raise DataError(f"{index}: not a Megatron index.\n{remedy}.")
    _, version, code, sequences, entries = _HEADER.unpack(head.ljust(_HEADER.size, b"\0"))
    is_fairseqs = index.size == _FAIRSEQ_HEADER.size + sequences * (_INT32.itemsize + _INT64.itemsize)
    if len(head) < _HEADER.size and not is_fairseqs:
        raise DataError(f"{index}: cut short inside its header, after {len(head)} bytes.\n{_AGAIN}")
    if version != 1 or code not in _TYPES:
        raise DataError(f"{index}: of an unknown version ({version}) or type of token ({code}).\n{_AGAIN}")
    size, entries = (_FAIRSEQ_HEADER.size, 0) if is_fairseqs else (_HEADER.size, entries)
    return size, _TYPES[code], sequences, entries
