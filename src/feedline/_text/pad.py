"""`Pad`: records of tokens as one rectangle."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from feedline._arguments import whole_number
from feedline._errors import DataError
from feedline._log import warn
from feedline._ops.collate import Collation, collate
from feedline._records.columns import Columns
from feedline._records.ragged import Ragged
from feedline._text.fields import (
    Locate,
    Rows,
    columns_of,
    field_of,
    is_kept,
    require_aligned,
    rows_of,
    sequences_of,
    warn_of_empty_masks,
)
from feedline._text.rectangle import rectangle
from feedline._text.roles import (
    DECODER,
    IGNORED,
    LABELS,
    MASK,
    PLAIN,
    TOKENS,
    Role,
    Side,
    describes_tokens,
    label_sources,
    labels_from,
    may_be_classes,
    named,
    role_of,
    side_of,
)
from feedline._workers.workspace import Workspace


@dataclass(frozen=True, init=False)
class Pad(Collation):
    """Collates tokens into int64 rows of one width, with an `attention_mask`.

    Labels are padded with -100, and lists named `*_ids` or `*_mask` with 0. Further tokens, such as
    `rejected_input_ids`, get `pad_id` and a mask of their own. Other fields collate as usual. Packed rows get no mask,
    which would let attention cross from one document to the next.

    Args:
        pad_id: The token that fills the rows, or the number that fills floats.
        labels: "causal" adds labels: the tokens, with -100 on padding, on first tokens, and outside any
            `assistant_masks` or `completion_mask`. Labels that the records have are kept, and lose their first.
        multiple_of: What to round each width up to.
        side: Where the padding goes.
        key: The field of tokens. It may also hold floats, or arrays shaped (time, features).
        fields: More fields to pad, each to its own longest, and the value for each. None leaves a field unpadded.
    """

    pad_id: float
    labels: Literal["causal"] | None = None
    multiple_of: int = 1
    side: Literal["right", "left"] = "right"
    key: str = TOKENS
    fields: Mapping[str, float | None] | None = field(default=None, hash=False)

    def __init__(
        self,
        pad_id: float = 0,
        labels: Literal["causal"] | None = None,
        multiple_of: int = 1,
        side: Literal["right", "left"] = "right",
        key: str = TOKENS,
        *,
        fields: Mapping[str, float | None] | None = None,
    ) -> None:
        if pad_id is None:
            raise TypeError("pad_id is None: this tokenizer has no padding token.\nPass its eos_token_id, or 0.")
        if labels not in (None, "causal"):
            raise ValueError(f'labels must be "causal" or None, not {labels!r}.')
        if side not in ("right", "left"):
            raise ValueError(f'side must be "right" or "left", not {side!r}.')
        if not isinstance(fields, Mapping | None):
            raise TypeError(f'fields takes names and the values that pad them, as in {{"tags": -100}}, not {fields!r}.')
        if fields and key in fields and fields[key] is None:
            raise ValueError(f"fields leaves {key!r} unpadded, and that is the key.\nName another field with key=.")
        fills = {name: _fill(f"fields[{name!r}]", value) for name, value in (fields or {}).items()}
        vars(self).update(pad_id=_fill("pad_id", pad_id), labels=labels)
        vars(self).update(
            multiple_of=whole_number("multiple_of", multiple_of), side=side, key=key, fields=fills or None
        )

    def _collate(self, records: Sequence[Any], locate: Locate, workspace: Workspace) -> dict[str, Any]:
        columns = columns_of(records, self.key, locate)
        if len(columns) == 1 and type(tokens := columns.get(self.key)) is Ragged and not (self.labels or self.fields):
            padded, mask = rectangle(tokens, self.pad_id, self.multiple_of, self.side == "left", workspace)
            return {self.key: padded, MASK: mask}  # Cached tokens alone, where the rest would double the time.
        return _Batch(self, records, columns, locate, workspace).made()


def _fill(name: str, value: Any) -> float | None:
    """A plain number. A whole one is an int, so that it makes no floats of integers."""
    if isinstance(value, Real) and not isinstance(value, Integral):
        return int(float(value)) if float(value).is_integer() else float(value)
    return None if value is None else whole_number(name, value, least=None)


@dataclass
class _Batch:
    """One call of a `Pad`."""

    pad: Pad
    records: Sequence[Any]
    columns: Mapping[str, Any]
    locate: Locate
    workspace: Workspace

    def made(self) -> dict[str, Any]:
        key, columns, sequences = self.pad.key, self.columns, self._sequences()
        sides, batch = self._sides(sequences), dict[str, Any]()
        for name, rows in sequences.items():
            fill = self.pad.pad_id if name == key or named("tokens", [key]) else 0
            batch[name], is_token = self._padded(name, rows, (self.pad.fields or {}).get(name, fill), masked=True)
            if name in sides:
                batch[sides[name].name(MASK)] = is_token
        batch |= {name: self._other(name, sequences) for name in columns if name not in sequences}
        for name, side in sides.items() if self.pad.labels else ():
            batch[side.name(LABELS)] = self._causal(batch, name, sequences[name], side)
        if key in sides:  # Even in a pair, the key's have the plain names too.
            for name in (MASK, LABELS) if self.pad.labels else (MASK,):
                batch.setdefault(name, batch[sides[key].name(name)])
            if MASK not in columns and is_packed(batch.get("position_ids"), batch[MASK]):
                del batch[MASK]
        return batch

    def _sequences(self) -> dict[str, Rows]:
        """The key's rows, and those of other tokens. Pairs, and records with `fields` to pad, need no `input_ids`."""
        key, fields = self.pad.key, self.pad.fields or {}
        for name in fields:
            if name not in self.columns:
                field_of(Columns(self.columns, len(self.records)), name, self.locate, "Take it out of fields=.")
        others = {
            name: rows
            for name in named("tokens", self.columns)
            if name != key and fields.get(name, 0) is not None
            if not is_kept(self.columns[name]) and (rows := Ragged.of(self.columns[name])) is not None
        }
        pads_fields = not self.pad.labels and any(fill is not None for fill in fields.values())
        if key == TOKENS and key not in self.columns and (others or pads_fields):
            return dict(others)
        return {key: sequences_of(self.records, key, self.locate), **others}

    def _sides(self, sequences: Mapping[str, Rows]) -> dict[str, Side]:
        """The tokens that get a mask and labels, and under which names. A decoder's model makes its own mask."""
        sides = {name: side for name in sequences if (side := side_of(name)) not in (PLAIN, DECODER)}
        is_paired = self.pad.key in sides and len(sides) > 1
        return sides | {self.pad.key: PLAIN} if self.pad.key in sequences and not is_paired else sides

    def _other(self, name: str, sequences: Mapping[str, Rows]) -> Any:
        column, fields = self.columns[name], self.pad.fields or {}
        if name in fields:
            if (fill := fields[name]) is not None:
                return self._padded(name, sequences_of(self.records, name, self.locate), fill)[0]
            with suppress(DataError):
                return self._collated(name)
            return list(column)
        role = role_of(name)
        if role is None or is_kept(column) or (rows := rows_of(column, flat=True)) is None:
            return self._collated(name)
        if (rows.lengths != rows.lengths[0]).any():
            return self._padded(name, rows, role.fill)[0]
        return self._of_one_length(name, role, rows, sequences)

    def _of_one_length(self, name: str, role: Role, rows: Rows, sequences: Mapping[str, Rows]) -> Any:
        """Such rows may hold a value for each class, also where they are by chance as long as the tokens."""
        is_aligned = any(np.array_equal(rows.lengths, other.lengths) for other in sequences.values())
        is_qualified = role.kind == "labels" and role.side != PLAIN and not role.may_differ  # As `topic_labels` is.
        if is_aligned and describes_tokens(name, sequences):
            return self._padded(name, rows, role.fill)[0]
        if is_qualified or not isinstance(rows, Ragged):
            if is_aligned:
                self._warn_of_width(name, role, rows, "keeps its width")
            return self._collated(name)
        if not may_be_classes(name, rows.joined()):
            return self._padded(name, rows, role.fill)[0]
        if is_aligned:
            self._warn_of_width(name, role, rows, "is padded with them")
        return self._padded(name, rows, role.fill, 0 if is_aligned else rows.lengths.item(0))[0]

    def _warn_of_width(self, name: str, role: Role, rows: Rows, outcome: str) -> None:
        if rows.lengths[0] % self.pad.multiple_of:
            warn(
                f"{name!r} is as long as the tokens, and {outcome}.\nPass fields={{{name!r}: None}} to Pad if it has "
                f"a value for each class, or fields={{{name!r}: {role.fill}}} if it has one for each token."
            )

    def _collated(self, name: str) -> Any:
        return collate(Columns({name: self.columns[name]}, len(self.records)), self.locate, self.workspace)[name]

    def _padded(
        self, name: str, rows: Rows, fill: Any, multiple_of: int = 0, masked: bool = False
    ) -> tuple[NDArray[Any], NDArray[np.int64]]:
        left = self.pad.side == "left"
        try:
            return rectangle(rows, fill, multiple_of or self.pad.multiple_of, left, self.workspace, masked)
        except OverflowError:
            raise DataError(
                f"{self.locate(0)}: the type of {name!r} cannot hold {fill}.\nPad it with another value."
            ) from None

    def _aligned_with(self, tokens: Rows) -> dict[str, Rows]:
        """The labels and loss masks that have a value for each of these tokens."""
        names = named("labels", self.columns) + named("loss mask", self.columns)
        found = {name: rows_of(self.columns[name], flat=True) for name in names}
        return {name: rows for name, rows in found.items() if rows and np.array_equal(rows.lengths, tokens.lengths)}

    def _causal(self, batch: dict[str, Any], name: str, tokens: Rows, side: Side) -> NDArray[np.int64]:
        mask, aligned = batch[side.name(MASK)], self._aligned_with(tokens)
        usable = [each for each in self.columns if each in (LABELS, side.name(LABELS), *aligned)]
        sources = label_sources(usable, side, side_of(name))
        for source in sources:
            if not isinstance(batch[source], np.ndarray) or batch[source].shape != mask.shape:
                raise DataError(
                    f"{self.locate(0)}, or another of its batch: {source!r} is not one label a token.\n"
                    'Leave labels="causal" out to keep it, or drop it with select().'
                )
            if named("labels", [source]):
                require_aligned(source, self.columns[source], tokens.lengths, self.locate)
        warn_of_empty_masks({source: aligned[source] for source in named("loss mask", sources)}, self.locate)
        if not isinstance(tokens, Ragged):
            raise DataError(f'{self.locate(0)}: {name!r} is no list of tokens.\nLeave labels="causal" out.')
        is_token = mask != 0
        labels = np.where(is_token, labels_from(batch[name], {source: batch[source] for source in sources}), IGNORED)
        labels[np.arange(len(labels)), is_token.argmax(axis=1)] = IGNORED
        if (positions := side.name("position_ids")) in batch:
            labels[batch[positions] == 0] = IGNORED
        return labels


def is_packed(positions: Any, mask: Any) -> bool:
    """Whether a document starts after another's token in some row. It takes arrays or tensors, and None for no mask."""
    if getattr(positions, "ndim", 0) != 2 or (mask is not None and mask.shape != positions.shape):
        return False
    starts = positions[:, 1:] == 0
    return bool((starts if mask is None else starts & (mask[:, 1:] != 0) & (mask[:, :-1] != 0)).any())
