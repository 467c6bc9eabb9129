"""The files of a format, read block by block with no index."""

import json
from functools import cached_property, lru_cache
from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline._errors import DataError, printable
from feedline._plan.keys import Ids
from feedline._sources.formats.format import SPAN, Block, Format, MalformedError
from feedline._sources.source import ROW_BITS, Unindexed
from feedline._storage.data_file import DataFile


class FileBlocks(Unindexed):
    def __init__(self, format: Format, files: list[DataFile], names: list[str]) -> None:
        self._format, self._files, self._names = format, files, names

    @cached_property
    def _blocks(self) -> list[tuple[Block, int]]:
        found = []
        for file in self._files:
            blocks, is_divisible = self._format.blocks(file), self._format.is_divisible(file)
            found += [(b, b.stop - b.start if is_divisible else -(-file.size // len(blocks))) for b in blocks]
        return found

    @cached_property
    def sizes(self) -> Ids:
        return np.array([size for _, size in self._blocks], np.int64)

    def count(self, block: int) -> int:
        return _scanned(self, block)[0]

    def name(self, block: int) -> str:
        return printable(self._blocks[block][0].file.path)

    def read(self, ids: Ids) -> list[Any]:
        order, records = np.argsort(ids, kind="stable"), list[Any]()
        numbers, rows = np.divmod(ids[order], 1 << ROW_BITS)
        try:
            for number in np.unique(numbers).tolist():
                spans, chosen = _scanned(self, number)[1], rows[numbers == number]
                places = spans[chosen].tolist() if len(spans) else []
                records.extend(self._format.read(self._blocks[number][0], chosen.tolist(), places))
        except MalformedError as error:
            raise DataError(f"{printable(self.locate(int(ids[order[len(records)]])))}: {error}") from None
        return [records[place] for place in np.argsort(order).tolist()]

    def locate(self, index: int) -> str:
        number, row = divmod(index, 1 << ROW_BITS)
        block, spans = self._blocks[number][0], _scanned(self, number)[1]
        span = spans[row].tolist() if len(spans) else None
        before = sum(_scanned(self, n)[2] for n in range(number) if self._blocks[n][0].file is block.file)
        return f"{block.file.path}, {self._format.place(block.file, before + (span[2] if span else row), span)}"

    def fingerprint(self) -> str:
        return blake2b(json.dumps([self._names, [f.size for f in self._files]]).encode(), digest_size=8).hexdigest()


@lru_cache(maxsize=1024)
def _scanned(source: FileBlocks, number: int) -> tuple[int, NDArray[np.void], int]:
    found = list(source._format.scan(source._blocks[number][0]))
    spans, lines = [np.empty(0, SPAN)], 0
    for part in found:
        spans.append(part.spans)
        lines += part.lines
    return sum(part.records for part in found), np.concatenate(spans), lines
