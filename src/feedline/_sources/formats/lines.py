"""Text with one record a line."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline._sources.formats.format import Block, Found, Span
from feedline._sources.formats.text import TextFormat, decode, head_of
from feedline._storage.compression import has_compressed_suffix
from feedline._storage.data_file import DataFile
from feedline._storage.ranges import CHUNK_BYTES, Ranges
from feedline._storage.text import USUAL_HEAD_BYTES

BLOCK_BYTES = 8 << 20

_OVERRUN = 1 << 14  # Most often enough to reach the end of a block's last line.
_MARGIN = 1 << 16  # The bytes of the next block that are fetched with a remote block.
_BLANK = b" \t\r\n\x1a\xef\xbb\xbf"  # With DOS's end of file, and the bytes of a byte-order mark.
_IS_BLANK = np.isin(np.arange(256), list(_BLANK))


@dataclass(frozen=True)
class Lines(TextFormat):
    """Every line is a record, blank or not. A range of bytes owns the lines that start in it."""

    tag = "Lines"
    reads_by_span = True

    def may_divide(self, file: DataFile) -> bool:
        return file.size > BLOCK_BYTES and not has_compressed_suffix(file)

    def slice_size(self, file: DataFile) -> int:
        return BLOCK_BYTES if self.may_divide(file) else file.size

    def blocks(self, file: DataFile) -> list[Block]:
        if not (self.may_divide(file) and self._is_in_plain_lines(head_of(file))):
            return super().blocks(file)
        return [Block(file, start, min(start + BLOCK_BYTES, file.size)) for start in range(0, file.size, BLOCK_BYTES)]

    def scan(self, block: Block) -> Iterator[Found]:
        return self._scan_lines(block, keeps_blank=True)

    def read(self, block: Block, rows: Sequence[int], spans: Sequence[Span]) -> Iterator[Any]:
        for line in self._bytes(block, spans):
            yield {"text": decode(line).removesuffix("\r")}

    def _is_in_plain_lines(self, file: DataFile) -> bool:
        return self._text(file).random_access_cost is None

    def _narrowed(self, block: Block) -> DataFile:
        if (block.start, block.stop) == (0, block.file.size):
            return block.file
        return block.file.within((block.start - 1, block.stop + _MARGIN), (0, USUAL_HEAD_BYTES))

    def _scan_lines(self, block: Block, keeps_blank: bool) -> Iterator[Found]:
        text = self._text(self._narrowed(block))
        content, limit = text.content, block.stop if block.stop < block.file.size else 1 << 62
        start = _next_line(content, block) if block.start else text.start
        position, before, is_blank_so_far = start, 0, True
        while start < limit:
            # `start` is that of the line which is not yet ended. It may lie in an earlier chunk.
            size = min(CHUNK_BYTES, abs(limit - position) + _OVERRUN)
            chunk = content.read(position, position + size)
            if not chunk and start == position:
                return
            chunk = chunk or b"\n"
            stops = position + np.flatnonzero(np.frombuffer(chunk, np.uint8) == ord("\n"))
            starts = np.concatenate([[start], stops + 1])
            start, owned = int(starts[-1]), min(len(stops), int(starts.searchsorted(limit)))
            kept = np.arange(owned)
            if not keeps_blank:
                if owned:
                    is_blank = _are_blank(chunk, np.maximum(starts[:owned] - position, 0), stops[:owned] - position)
                    is_blank[0] &= is_blank_so_far
                    kept, is_blank_so_far = kept[~is_blank], True
                is_blank_so_far = is_blank_so_far and not chunk[max(start - position, 0) :].lstrip(_BLANK)
            yield Found.at(starts[kept], stops[kept], before + kept, lines=owned)
            position, before = position + len(chunk), before + owned


def _next_line(content: Ranges, block: Block) -> int:
    """The start of the block's first line, or its end if none starts in it."""
    position, size = block.start - 1, _OVERRUN
    while position < block.stop:
        if (end := content.read(position, position + size).find(b"\n")) >= 0:
            return position + end + 1
        position, size = position + size, CHUNK_BYTES
    return block.stop


def _are_blank(chunk: bytes, starts: NDArray[np.int64], stops: NDArray[np.int64]) -> NDArray[np.bool_]:
    is_blank: NDArray[np.bool_] = _IS_BLANK[np.frombuffer(chunk, np.uint8)[starts]]
    for line in np.flatnonzero(is_blank & (stops - starts > 1)).tolist():
        is_blank[line] = not chunk[starts[line] : stops[line]].lstrip(_BLANK)
    return is_blank
