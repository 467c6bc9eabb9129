"""From bare tokens to records: what is cut off, overlapping windows, and the special tokens around them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from feedline._errors import DataError
from feedline._plan.keys import Ids
from feedline._records.ragged import Ragged


class Piece(NamedTuple):
    """A part of every record: one of its texts, or else one special token."""

    text: int | None
    token: int = 0
    type_id: int = 0


Frame = tuple[Piece, ...]
"""What a tokenizer's post-processor makes of a text or a pair."""


class Run(NamedTuple):
    """The tokens that each record takes of a text, as `Ragged.cut` wants them."""

    rows: Ids | slice
    starts: Ids | int
    lengths: Ids


@dataclass(frozen=True)
class Framing:
    """Cuts and frames as `tokenizers` does, a whole column at a time."""

    frame: Frame
    max_length: int | None
    stride: int | None
    eos: int | None
    keeps_end: bool
    """Whether a text that is too long loses its start."""

    def __post_init__(self) -> None:
        if self.max_length is not None and self._room < (0 if self.stride is None else self.stride + 1):
            overlap = "" if self.stride is None else f" and an overlap of {self.stride}"
            raise ValueError(
                f"max_length={self.max_length} leaves no room beside {self.max_length - self._room} special tokens"
                f"{overlap}.\nRaise max_length."
            )

    def records(
        self, texts: list[Ragged], offsets: Ragged | None, locate: Callable[[int], str]
    ) -> tuple[Ragged, dict[str, Any], Ids | None]:
        """The ids, the fields that go with them and, with a stride, each text's number of windows.

        `offsets` are those of the last text, with a token's start and end in one int64.
        """
        eos, counts = self.eos, None
        if self.stride is None:
            runs = self._truncated(texts)
        else:
            if eos is not None and self.frame[-1][:2] != (None, eos):  # Only the last window ends the text.
                texts = [*texts[:-1], (whole := ended(texts[-1], eos, None))]
                offsets = offsets and _resized(offsets, whole.lengths, whole.lengths != offsets.lengths)
            (runs, counts), eos = self._windows(texts, self.stride, locate), None
        parts = texts if runs is None else [text.cut(*run) for text, run in zip(texts, runs, strict=True)]
        ids = _side_by_side([_constant(p.token, parts[0]) if p.text is None else parts[p.text] for p in self.frame])

        beside = {}
        if len(texts) == 2 and any(piece.type_id for piece in self.frame):
            beside["token_type_ids"] = self._type_ids(parts)
        if offsets is not None:
            beside["offsets"] = self._offsets(parts, offsets if runs is None else offsets.cut(*runs[-1]))
        if eos is not None:
            is_changed, ids = _lack(ids, eos), ended(ids, eos, self.max_length)
            last = {"token_type_ids": self.frame[-1].type_id, "offsets": 0}
            beside = {name: _resized(column, ids.lengths, is_changed, last[name]) for name, column in beside.items()}
        if offsets is None:
            return ids, beside, counts
        spans = beside["offsets"].joined().view(np.int32).reshape(-1, 2)
        return ids, beside | {"offsets": np.split(spans, ids.lengths.cumsum()[:-1])}, counts

    @property
    def _room(self) -> int:
        assert self.max_length is not None
        return self.max_length - sum(piece.text is None for piece in self.frame)

    def _truncated(self, texts: list[Ragged]) -> list[Run] | None:
        """None if all fit. Of a pair, the longer text is cut first."""
        lengths = [text.lengths for text in texts]
        if self.max_length is None or np.all(sum(lengths) <= (room := self._room)):
            return None
        limits: list[Any] = [room]
        if len(texts) == 2:
            shorter = np.minimum(np.minimum(*lengths), room // 2)
            limits = [first := np.where(lengths[0] > lengths[1], room - shorter, shorter), room - first]
        kept = map(np.minimum, lengths, limits)
        return [Run(slice(None), (whole - n) * self.keeps_end, n) for whole, n in zip(lengths, kept, strict=True)]

    def _windows(self, texts: list[Ragged], overlap: int, locate: Callable[[int], str]) -> tuple[list[Run], Ids]:
        """Windows of the last text. Of a pair, each has the whole of the first."""
        *first, lengths = (text.lengths for text in texts)
        room = self._room - sum(first, np.zeros_like(lengths))
        for row in np.flatnonzero((room <= overlap) & (lengths > room))[:1].tolist():
            raise DataError(
                f"{locate(row)}: the first text has {first[0][row]} tokens, which leaves the second no more room than "
                f"the overlap of {overlap}.\nShorten it, raise max_length or lower stride; or add .skip_errors()."
            )
        step = np.maximum(room - overlap, 1)
        counts = 1 + -(-np.maximum(lengths - room, 0) // step)
        rows = np.arange(len(counts)).repeat(counts)
        skipped = (np.arange(len(rows)) - (counts.cumsum() - counts)[rows]) * step[rows]
        kept = np.minimum(lengths[rows] - skipped, room[rows])
        last = Run(rows, lengths[rows] - skipped - kept if self.keeps_end else skipped, kept)
        return [*(Run(rows, 0, whole[rows]) for whole in first), last], counts

    def _type_ids(self, parts: list[Ragged]) -> Ragged:
        ones = np.ones(len(parts[0]), np.int64)
        lengths = np.stack([ones if piece.text is None else parts[piece.text].lengths for piece in self.frame], axis=1)
        types = np.tile([piece.type_id for piece in self.frame], len(ones))
        return Ragged.flat(types.repeat(lengths.ravel()), lengths.sum(axis=1))

    def _offsets(self, parts: list[Ragged], offsets: Ragged) -> Ragged:
        """Every token outside the last text has (0, 0)."""
        texts = [*(Ragged.flat(np.zeros(part.lengths.sum(), np.int64), part.lengths) for part in parts[:-1]), offsets]
        zero = _constant(0, offsets, np.int64)
        return _side_by_side([zero if piece.text is None else texts[piece.text] for piece in self.frame])


def ended(tokens: Ragged, eos: int, most: int | None) -> Ragged:
    """Each row with `eos` last, unless it is there already. It replaces the last of `most` tokens."""
    tokens = Ragged.flat(tokens.joined(), tokens.lengths)
    lacks = _lack(tokens, eos)
    return _resized(tokens, np.minimum(tokens.lengths + lacks, most or 1 << 62), lacks, eos)


def _lack(tokens: Ragged, eos: int) -> Any:
    """For each row, whether it ends otherwise."""
    lacks = tokens.lengths == 0
    lacks[~lacks] = tokens.joined()[tokens.lengths.cumsum()[~lacks] - 1] != eos
    return lacks


def _resized(rows: Ragged, lengths: Ids, is_changed: Any, last: int = 0) -> Ragged:
    """The changed rows end in `last`, which follows their values or replaces the last of them."""
    kept = lengths - is_changed
    values = (rows if np.array_equal(kept, rows.lengths) else rows.cut(slice(None), 0, kept)).joined()
    return Ragged.flat(np.insert(values, kept.cumsum()[is_changed], last), lengths)


def _constant(value: int, like: Ragged, dtype: type = np.uint32) -> Ragged:
    zeros = np.zeros(len(like), np.int64)
    return Ragged({0: np.array([value], dtype)}, zeros, zeros, zeros + 1, "list")


def _side_by_side(parts: Sequence[Ragged]) -> Ragged:
    """Each row is the parts' rows end to end."""
    if len(parts) == 1:
        return parts[0]
    arrays = {key * len(parts) + n: array for n, part in enumerate(parts) for key, array in part.arrays.items()}
    runs = [(part.which * len(parts) + n, part.starts, part.lengths) for n, part in enumerate(parts)]
    which, starts, lengths = np.array(runs).transpose(1, 2, 0)
    return Ragged.flat(Ragged(arrays, which.ravel(), starts.ravel(), lengths.ravel(), "list").joined(), lengths.sum(1))
