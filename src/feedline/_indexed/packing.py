"""`pack`: documents as rows of one length."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from feedline._cache.lengths import Lengths
from feedline._errors import DataError
from feedline._ops.context import Share, TaskContext
from feedline._ops.records import Records
from feedline._pickling import without_cached
from feedline._plan.keys import ORDER_VERSION, Ids
from feedline._plan.order import AsStored, Order, Picks, by_value
from feedline._plan.packing import Segments, ranges, split_rows, token_marks, whole_rows
from feedline._storage.array_file import ArrayFile, ArrayWriter, Metadata
from feedline._text.fields import token_columns
from feedline._text.rows import packed_rows, with_kept

_STORED_FROM = 1 << 20  # Documents. Below this, each process sums an epoch's lengths in a moment.
_KEPT_EPOCHS = 4


class Packed(Records):
    """Rows made of runs of the documents that `lengths` measures."""

    tag: str
    """Names the packing in states and cache keys, so it must never change."""

    def __init__(self, lengths: Lengths, length: int, pad_id: int, keep: tuple[str, ...] = ()) -> None:
        self._lengths, self._length, self._pad_id, self._keep = lengths, length, pad_id, keep

    @abstractmethod
    def _segments(self, picks: Picks) -> Segments:
        """The picked rows' segments, sorted by row. `rows` index `picks`, and `documents` index the lengths."""

    @property
    def runs_user_code(self) -> bool:
        return self._lengths.reader.runs_user_code

    @property
    def record_inputs(self) -> str:
        return (
            f"the packing's length (now {self._length}: that of pack(), or max_length in TRL), its mode, "
            "or the documents' files, selection or token counts"
        )

    def stamp(self) -> str:
        over = self._lengths.stored_pass
        if not over.can_be_stored:
            return ""
        kept = f" keeping {self._keep}" if self._keep else ""
        return f"{over.key} {self._lengths.key} {self._pad_id} {self.fingerprint()}{kept}"

    def fingerprint(self) -> str:
        documents = f"{self._lengths.reader.source.fingerprint()} {self._lengths.order} {self._lengths.digest}"
        return f"{self.tag} {self._length} {documents}"

    def locate_pick(self, pick: Picks) -> str:
        first = self._lengths.order.resolve(Picks.at(self._segments(pick).documents[:1], 0))
        return f"the row that starts in {self._lengths.reader.locate(first, 0)}"

    def read_picks(self, picks: Picks, context: TaskContext) -> Sequence[Any]:
        reader, order, key = self._lengths.reader, self._lengths.order, self._lengths.key
        segments = self._segments(picks)
        positions, first, which = np.unique(segments.documents, return_index=True, return_inverse=True)
        documents = order.resolve(Picks.at(positions, 0))
        records = reader.read(documents, context.only(segments.rows[first].tolist()), order)
        locate = partial(reader.locate, documents)
        columns = token_columns(records, key, locate, self._keep)
        tokens, planned = columns[key], self._lengths.values[positions]
        for index in np.flatnonzero(tokens.lengths != planned)[:1].tolist():
            raise DataError(
                f"{locate(index)}: has {tokens.lengths[index]} tokens, and had {planned[index]} "
                "when the rows were planned.\nAdd .cache() before pack(), so that the tokens cannot change."
            )
        if context.shares is not None:
            filled = np.bincount(segments.rows, segments.lengths).astype(np.int64).tolist()
            context.shares.update({n: Share(None, 1, size) for n, size in zip(context.indexes, filled, strict=True)})
        cut = {name: column.cut(which, segments.starts, segments.lengths) for name, column in columns.items()}
        packed = packed_rows(cut, key, segments.rows, self._length, self._pad_id)
        return with_kept(packed, self._keep, records, which, segments.rows, locate)


class SplitPacked(Packed):
    """The documents end to end in each epoch's order. `arrangement` gives that order over the lengths' positions."""

    tag = "SplitPacked"

    def __init__(self, lengths: Lengths, length: int, pad_id: int, arrangement: Order) -> None:
        super().__init__(lengths, length, pad_id)
        self._arrangement = arrangement.over(AsStored(lengths))
        self._marks: dict[int, Ids] = {}

    def __len__(self) -> int:
        assert self._arrangement.passes is not None
        return -(-self._lengths.total * self._arrangement.passes // self._length)

    @property
    def variation(self) -> str | None:
        return (
            None if self._arrangement.seed is None else "a pack() of shuffled documents, whose rows are new each epoch"
        )

    def fingerprint(self) -> str:
        return f"{super().fingerprint()} {self._arrangement}"

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_marks": {}}

    def _segments(self, picks: Picks) -> Segments:
        parts, documents = [], self._arrangement.length or 0
        for epoch, places in by_value(picks.epochs * (self._arrangement.seed is not None)):
            found = split_rows(
                picks.ids[places], self._length, self._marks_of(epoch), partial(self._at, epoch), documents
            )
            parts.append(found._replace(rows=places[found.rows], documents=self._documents(epoch, found.documents)))
        joined = Segments(*map(np.concatenate, zip(*parts, strict=True)))
        by_row = np.argsort(joined.rows, kind="stable")
        return Segments(*(part[by_row] for part in joined))

    def _documents(self, epoch: int, positions: Ids) -> Ids:
        return self._arrangement.resolve(Picks.at(positions, epoch)).ids

    def _at(self, epoch: int, positions: Ids) -> Ids:
        return np.maximum(self._lengths.values[self._documents(epoch, positions)], 0)

    def _marks_of(self, epoch: int) -> Ids:
        if (marks := self._marks.get(epoch)) is None:
            documents = self._arrangement.length or 0
            count = partial(token_marks, partial(self._at, epoch), documents)

            def build(writer: ArrayWriter) -> Metadata:
                writer.append("marks", count())
                return {}

            what = ["marks", ORDER_VERSION, str(self._arrangement), self._arrangement.seed, epoch]
            is_stored = documents >= _STORED_FROM
            marks = self._lengths.derive(what, build, "counting tokens").arrays["marks"] if is_stored else count()
            self._marks = dict([*self._marks.items(), (epoch, marks)][-_KEPT_EPOCHS:])
        return marks


class WholePacked(Packed):
    """Rows that cut no document which fits, packed once."""

    tag = "WholePacked"

    def __len__(self) -> int:
        return len(self._rows.arrays["bounds"]) - 1

    __getstate__ = without_cached

    def _segments(self, picks: Picks) -> Segments:
        arrays = self._rows.arrays
        rows, found = ranges(arrays["bounds"][picks.ids], arrays["bounds"][picks.ids + 1])
        return Segments(rows, arrays["documents"][found], arrays["starts"][found], arrays["lengths"][found])

    @cached_property
    def _rows(self) -> ArrayFile:
        return self._lengths.derive(["rows", ORDER_VERSION, self._length], self._pack, "packing documents")

    def _pack(self, writer: ArrayWriter) -> Metadata:
        writer.append("bounds", np.zeros(1, np.int64))
        written = 0
        for segments in whole_rows(self._lengths.values, self._length):
            writer.append("bounds", written + np.cumsum(np.bincount(segments.rows)))
            for name in ("documents", "starts", "lengths"):
                writer.append(name, getattr(segments, name))
            written += len(segments.rows)
        return {}
