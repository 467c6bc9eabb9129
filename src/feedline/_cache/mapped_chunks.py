"""The chunk files that a process has mapped, kept under the kernel's limit on a process's maps."""

import weakref
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from feedline._cache.chunk_file import ChunkFile

_MAP_LIMIT, _USUAL_MAP_LIMIT = Path("/proc/sys/vm/max_map_count"), 65530
_SHARE_OF_MAPS = 0.8  # The rest is for libraries, threads' stacks, batches and blocks.
_DROPPED_AT_ONCE = 16  # One chunk in this many.


class MappedChunks(dict[int, ChunkFile]):
    """A table's chunks by number. Each is mapped at its first read, and again if it was unmapped to make room.

    Threads share it without a lock, which a fork could copy while held. A race can only map a chunk twice.
    """

    def __init__(self, folder: Path, names: Sequence[str], token_columns: Iterable[str]) -> None:
        self._folder, self._names = folder, names
        self.tokens = {name: _Tokens(self, name) for name in token_columns}
        """For each column of tokens, each chunk's values."""
        _budget.tables[id(self)] = self

    def __missing__(self, number: int) -> ChunkFile:
        _budget.make_room()
        return self.setdefault(number, ChunkFile(self._folder / self._names[number]))

    def drop_oldest(self) -> None:
        """Lets go of some chunks. Each is unmapped once no batch refers to it."""
        numbers = list(self)
        for number in numbers[: -(-len(numbers) // _DROPPED_AT_ONCE)]:
            self.pop(number, None)
        for tokens in self.tokens.values():
            tokens.forget_dropped()


class _Tokens(dict[int, NDArray[Any]]):
    def __init__(self, chunks: MappedChunks, name: str) -> None:
        self._chunks, self._name = chunks, name
        self.forget_dropped()

    def __missing__(self, number: int) -> NDArray[Any]:
        return self.setdefault(number, self._chunks[number].tokens[self._name][0])

    def forget_dropped(self) -> None:
        for number in set(self).difference(list(self._chunks)):
            self.pop(number, None)
        with suppress(ImportError):
            from feedline._records import _rows

            self.opened = _rows.Opened(weakref.proxy(self))  # It keeps every array that it has seen.


class _Budget:
    """Counts the mapped chunks of all of this process's tables."""

    def __init__(self) -> None:
        self.tables = weakref.WeakValueDictionary[int, MappedChunks]()
        self._room = 0

    def make_room(self) -> None:
        """Call it before mapping a chunk. It counts only when the room that it last found is used up."""
        if self._room <= 0:
            tables = [table for reference in self.tables.valuerefs() if (table := reference())]
            for table in tables if sum(map(len, tables)) >= _most_chunks() else ():
                table.drop_oldest()
            self._room = _most_chunks() - sum(map(len, tables))
        self._room -= 1


@cache
def _most_chunks() -> int:
    try:
        return int(_SHARE_OF_MAPS * int(_MAP_LIMIT.read_text()))
    except (OSError, ValueError):
        return int(_SHARE_OF_MAPS * _USUAL_MAP_LIMIT)


_budget = _Budget()
