"""Packing on the fly. A row stays a list of segments of documents until a whole batch of rows is built at once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from feedline._errors import DataError
from feedline._ops.context import Share
from feedline._plan.packing import whole_rows
from feedline._records.refs import Builder, Ref, gather
from feedline._streams.buffered import Buffer, OfTokens, Output, token_count
from feedline._streams.stage import Cursor, Derived, Item, Lane
from feedline._streams.work import PASSES, SHARES, Origin, StreamWork
from feedline._text.fields import field_names, token_columns
from feedline._text.roles import TOKENS, packing_role
from feedline._text.rows import packed_rows, with_kept

_ROWS_IN_A_BUFFER = 32

Segment = tuple[Ref, Origin, int, int]
"""A document, its origin, and the start and length of the run of its tokens that a row takes."""


@dataclass(frozen=True)
class _RowBuilder(Builder):
    key: str
    length: int
    pad_id: int
    keep: tuple[str, ...]
    work: StreamWork

    @classmethod
    def of(cls, stage: "SplitPacking | WholePacking", lane: Lane) -> "_RowBuilder":
        """One for all lanes, so that their rows are built together."""
        builder = cls(stage.key, stage.length, stage.pad_id, stage.keep, lane.shared.work)
        return lane.shared.notes.setdefault(stage, builder)  # type: ignore[no-any-return]

    def build(self, recipes: list[list[Segment]]) -> Sequence[Any]:
        refs, origins, starts, lengths = zip(*(segment for row in recipes for segment in row), strict=True)
        documents = gather(refs, self._takes)

        def locate(index: int) -> str:
            return self.work.where(origins[index])

        try:
            columns = token_columns(documents, self.key, locate, self.keep)
        except DataError:
            if len(recipes) == 1:
                raise
            columns = {}
        if len(recipes) > 1 and not {*columns, *self.keep} >= {self.key, *filter(self._takes, field_names(documents))}:
            return [self.build([row])[0] for row in recipes]  # A row's fields must not depend on the other rows.
        cut = {name: column.cut(slice(None), np.array(starts), np.array(lengths)) for name, column in columns.items()}
        rows = np.repeat(np.arange(len(recipes)), [len(row) for row in recipes])
        packed = packed_rows(cut, self.key, rows, self.length, self.pad_id)
        return with_kept(packed, self.keep, documents, np.arange(len(rows)), rows, locate)

    def inputs(self, recipe: list[Segment]) -> list[Ref]:
        return [segment[0] for segment in recipe]

    def _takes(self, name: object) -> bool:
        return name == self.key or name in self.keep or packing_role(name, self.key) is not None


@dataclass(frozen=True, eq=False)
class SplitPacking(Derived):
    """The cursor is the parent's before a document, and how many of the document's tokens are in rows already."""

    key: str
    length: int
    pad_id: int

    keep = ()
    regroups = True

    def open(self, lane: Lane, cursor: Cursor) -> Iterator[Item]:
        lane.shared.budget.add_holder(self, "the documents being packed")
        before, used = cursor or (None, 0)
        return self._items(lane, self.parent.open(lane, before), before, used)

    def __str__(self) -> str:
        return f"{self.parent}.pack({self.length})"

    def _items(self, lane: Lane, items: Iterator[Item], before: Cursor, used: int) -> Iterator[Item]:
        builder, row, room, empty = _RowBuilder.of(self, lane), list[Segment](), self.length, 0
        first: Origin = ()
        is_usual = self.key == TOKENS  # Then a full row of unmixed documents needs no shares: its length tells all.
        for ref, after, origin in items:
            size, first = token_count(ref, origin, self.key, lane), first or origin
            if empty := 0 if size else empty + 1:
                self._require_progress(empty, lane)
            start = used and min(used, size)
            used -= start
            while size - start >= room:
                row.append((ref, origin, start, room))
                start += room
                first = first if is_usual and not first[SHARES] else _origin_of(row, first)
                lane.shared.budget.holds(self, [(builder, row)])
                yield (builder, row), (before, start) if start < size else (after, 0), first
                row, room, first = [], self.length, origin if start < size else ()
            if start < size or not size:  # An empty document's fields are checked too.
                row.append((ref, origin, start, size - start))
                room -= size - start
            before = after
        if room < self.length:
            yield (builder, row), (before, 0), _origin_of(row, first)


@dataclass(frozen=True, eq=False)
class WholePacking(OfTokens):
    length: int
    pad_id: int
    keep: tuple[str, ...] = ()

    holder = 'the buffers of "whole" packing'

    def capacity(self, lane: Lane) -> int:
        return _ROWS_IN_A_BUFFER * self.length

    def arrange(self, buffer: Buffer, lane: Lane) -> Sequence[Output]:
        builder, outputs = _RowBuilder.of(self, lane), list[Output]()
        for segments in whole_rows(np.array(buffer.sizes), self.length):
            for _, runs in groupby(np.stack(segments, axis=1).tolist(), lambda run: run[0]):
                row = [(*buffer.records[document], start, length) for _, document, start, length in runs]
                outputs.append(((builder, row), _origin_of(row, row[0][1])))
        return outputs

    def __str__(self) -> str:
        return f"{self.parent}.pack({self.length}, whole)"


def _origin_of(row: list[Segment], first: Origin) -> Origin:
    """That of its first document, with the row's tokens by source. A document counts in the row where it starts."""
    if first[SHARES] and first[SHARES][0].source is not None:
        shares = tuple(Share(origin[SHARES][0].source, int(not start), length) for _, origin, start, length in row)
    else:
        shares = (Share(None, 1, sum([segment[3] for segment in row])),)
    return (*first[:SHARES], shares, *first[PASSES:])
