"""`pack`: documents as rows of one length."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from feedline._cache.lengths import LARGE_CORPUS, Lengths
from feedline._errors import DataError
from feedline._indexed.planning_ahead import plan_ahead
from feedline._ops.context import Share, TaskContext
from feedline._ops.reader import Reader
from feedline._ops.records import Records
from feedline._pickling import without_cached
from feedline._plan.keys import ORDER_VERSION, Ids
from feedline._plan.marks import all_marks, first_marks, lengths_at
from feedline._plan.order import AsStored, Order, Picks, Repeated, Seeded, Shuffled, by_value
from feedline._plan.packing import CHUNK, WINDOW, Segments, ranges, split_rows, whole_rows
from feedline._storage import heartbeat
from feedline._storage.array_file import ArrayFile, ArrayWriter, Metadata
from feedline._storage.build_together import Append
from feedline._text.fields import token_columns
from feedline._text.rows import PackMode, packed_rows, with_kept

_KEPT_EPOCHS = 4
_EARLY = 64  # Rows in the first part in this many of an epoch do not wait for all of its marks.
_SPARE_CHUNKS = 64
_PART = 16 * WINDOW  # The documents in a piece of a whole packing's plan, which one rank makes and a kill may lose.


def packed(
    lengths: Lengths, documents: Order, length: int, mode: PackMode, pad_id: int, keep: tuple[str, ...]
) -> tuple[Records, Order]:
    """The rows and their order. The documents' shuffle and repeats go to the rows, unless the rows follow from them."""
    seed, passes = documents.seed, documents.passes
    rows: Records
    if mode == "whole":
        rows = WholePacked(lengths, length, pad_id, keep)
    else:
        one_epoch = documents.parent if isinstance(documents, Repeated) and not passes else documents
        rows, passes = SplitPacked(lengths, length, pad_id, one_epoch), passes and 1
    order: Order = AsStored(rows)
    if seed is not None:
        order = Shuffled(order, seed) if mode == "whole" else Seeded(order, seed)
    return rows, order if passes == 1 else Repeated(order, passes)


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
    def readers(self) -> list[Reader]:
        return [self._lengths.reader]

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
        segments = heartbeat.while_calling(context.workspace.beat, self._segments, picks)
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
        rows = packed_rows(cut, key, segments.rows, self._length, self._pad_id)
        return with_kept(rows, self._keep, records, which, segments.rows, locate)


class SplitPacked(Packed):
    """The documents end to end in each epoch's order. `arrangement` gives that order over the lengths' positions.

    A row is found by its epoch's marks. Those of a large corpus are stored, and made in the background: the first
    epoch's while its first rows are read, and each later one's from the middle of the epoch before.
    """

    tag = "SplitPacked"

    def __init__(self, lengths: Lengths, length: int, pad_id: int, arrangement: Order) -> None:
        super().__init__(lengths, length, pad_id)
        self._arrangement = arrangement.over(AsStored(lengths))
        self._marks: dict[int, Ids] = {}

    def __len__(self) -> int:
        return -(-self._tokens // self._length)

    @property
    def variation(self) -> str | None:
        return (
            None if self._arrangement.seed is None else "a pack() of shuffled documents, whose rows are new each epoch"
        )

    def fingerprint(self) -> str:
        return f"{super().fingerprint()} {self._arrangement}"

    def __getstate__(self) -> dict[str, Any]:
        return without_cached(self) | {"_marks": {}}

    @property
    def _tokens(self) -> int:
        assert self._arrangement.passes is not None
        return self._lengths.total * self._arrangement.passes

    def _segments(self, picks: Picks) -> Segments:
        parts, order, varies = [], self._arrangement, self._arrangement.seed is not None
        for epoch, places in by_value(picks.epochs * varies):
            rows, at = picks.ids[places], partial(lengths_at, self._lengths.values, order, epoch)
            tokens = min((int(rows.max()) + 1) * self._length, self._tokens)
            found = split_rows(rows, self._length, self._marks_up_to(epoch, tokens), at, order.length or 0)
            documents = order.resolve(Picks.at(found.documents, epoch)).ids
            parts.append(found._replace(rows=places[found.rows], documents=documents))
            if varies and 2 * tokens > self._tokens and self._is_large:
                self._plan_ahead(epoch + 1)
        joined = Segments(*map(np.concatenate, zip(*parts, strict=True)))
        by_row = np.argsort(joined.rows, kind="stable")
        return Segments(*(part[by_row] for part in joined))

    @property
    def _is_large(self) -> bool:
        return (self._arrangement.length or 0) >= LARGE_CORPUS

    def _marks_up_to(self, epoch: int, tokens: int) -> Ids:
        """The epoch's marks, at least as far as this many tokens."""
        if (marks := self._marks.get(epoch)) is None or marks[-1] < tokens:
            if not self._is_large:
                marks = self._all_marks(epoch)
            elif (marks := self._early_marks(epoch, tokens)) is None:
                marks = self._stored_marks(epoch)
            self._marks = dict([*self._marks.items(), (epoch, marks)][-_KEPT_EPOCHS:])
        return marks

    def _early_marks(self, epoch: int, tokens: int) -> Ids | None:
        """Marks for about twice these tokens, if that is far less work than all of them, and those are not stored."""
        if tokens * _EARLY > self._tokens or self._lengths.plans.find(self._name_of_marks(epoch)):
            return None
        self._plan_ahead(epoch)
        documents = self._arrangement.length or 0
        wanted = min(CHUNK * (2 * tokens * documents // self._tokens // CHUNK + _SPARE_CHUNKS), documents)
        marks = first_marks(self._lengths.values, self._arrangement, epoch, wanted, heartbeat.beat)
        return marks if marks[-1] >= tokens else None

    def _all_marks(self, epoch: int) -> Ids:
        return all_marks(self._lengths.values, self._arrangement, epoch, self._tokens, heartbeat.beat)

    def _stored_marks(self, epoch: int) -> Ids:
        def build(writer: ArrayWriter) -> Metadata:
            self._lengths.plans.discard(self._name_of_marks(epoch - _KEPT_EPOCHS))
            writer.append("marks", self._all_marks(epoch))
            return {}

        return self._lengths.derive(self._name_of_marks(epoch), build, "counting tokens").arrays["marks"]

    def _name_of_marks(self, epoch: int) -> list[Any]:
        return ["marks", ORDER_VERSION, str(self._arrangement), self._arrangement.seed, epoch]

    def _plan_ahead(self, epoch: int) -> None:
        if epoch not in self._planned_ahead:
            self._planned_ahead.add(epoch)
            plan_ahead(partial(self._stored_marks, epoch))

    @cached_property
    def _planned_ahead(self) -> set[int]:
        return set()


class WholePacked(Packed):
    """Rows that cut no document which fits, packed once.

    The plan lists the segments row by row: each one's document and start, and the `bounds` between the rows.
    """

    tag = "WholePacked"

    def __len__(self) -> int:
        return len(self._rows.arrays["bounds"]) - 1

    __getstate__ = without_cached

    def _segments(self, picks: Picks) -> Segments:
        arrays = self._rows.arrays
        rows, found = ranges(arrays["bounds"][picks.ids], arrays["bounds"][picks.ids + 1])
        documents, starts = (arrays[name][found].astype(np.int64) for name in ("documents", "starts"))
        return Segments(rows, documents, starts, np.minimum(self._lengths.values[documents] - starts, self._length))

    @cached_property
    def _rows(self) -> ArrayFile:
        plans, name, task = self._lengths.plans, ["rows", ORDER_VERSION, self._length], "packing documents"
        if len(self._lengths) <= _PART:
            return plans.build_once(name, self._pack, task)
        parts = [partial(self._pack_part, first) for first in range(0, len(self._lengths), _PART)]
        return plans.find(name) or plans.build_together([*name, "in parts of", _PART], parts, task, ["bounds"])

    def _pack_part(self, first: int) -> Iterator[Append]:
        """A third of the size that `_pack` writes. Release 0.1.0 cannot read it, so the plan has another name."""
        yield "bounds", np.zeros(0 if first else 1, np.int32)
        for segments in whole_rows(self._lengths.values[first : first + _PART], self._length):
            yield "bounds", np.bincount(segments.rows).astype(np.int32)
            yield "documents", (first + segments.documents).astype(np.min_scalar_type(len(self._lengths)))
            yield "starts", segments.starts.astype(np.int32)

    def _pack(self, writer: ArrayWriter) -> Metadata:
        """The layout of release 0.1.0, which may share the folder, and reads `lengths` too."""
        writer.append("bounds", np.zeros(1, np.int64))
        written = 0
        for segments in whole_rows(self._lengths.values, self._length):
            writer.append("bounds", written + np.cumsum(np.bincount(segments.rows)))
            for name in ("documents", "starts", "lengths"):
                writer.append(name, getattr(segments, name))
            written += len(segments.rows)
        return {}
