"""`Pad`: records of tokens as one rectangle."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from feedline._arguments import whole_number
from feedline._errors import DataError
from feedline._ops.collate import Collation, collate
from feedline._records.columns import Columns
from feedline._records.ragged import Ragged
from feedline._text.fields import IGNORED, Locate, columns_of, require_aligned, role_of, tokens_of
from feedline._workers.workspace import Workspace


@dataclass(frozen=True)
class Pad(Collation):
    """Collates tokens into int64 rows of one width, with an `attention_mask`.

    Lists named `labels`, `*_ids` or `*_mask` are padded too, `labels` with -100. Other fields collate as usual.
    Packed rows get no mask, which would let attention cross from one document to the next.

    Args:
        pad_id: The token that fills the rows.
        labels: "causal" adds labels: the tokens, with -100 on padding and on first tokens. Labels that the records
            have, such as ones that mask a prompt, are kept and get the same.
        multiple_of: What to round the width up to.
        side: Where the padding goes.
        key: The field of tokens.
    """

    pad_id: int
    labels: Literal["causal"] | None = None
    multiple_of: int = 1
    side: Literal["right", "left"] = "right"
    key: str = "input_ids"

    def __post_init__(self) -> None:
        if self.pad_id is None:
            raise TypeError("pad_id is None: this tokenizer has no padding token.\nPass its eos_token_id, or 0.")
        object.__setattr__(self, "pad_id", whole_number("pad_id", self.pad_id, least=None))
        object.__setattr__(self, "multiple_of", whole_number("multiple_of", self.multiple_of))
        if self.labels not in (None, "causal"):
            raise ValueError(f'labels must be "causal" or None, not {self.labels!r}.')
        if self.side not in ("right", "left"):
            raise ValueError(f'side must be "right" or "left", not {self.side!r}.')

    def _collate(self, records: Sequence[Any], locate: Locate, workspace: Workspace) -> dict[str, Any]:
        tokens, columns = tokens_of(records, self.key, locate), columns_of(records, self.key, locate)
        padded, is_token = self._padded(tokens, self.pad_id, workspace)
        batch = {self.key: padded, "attention_mask": is_token}
        for name, column in columns.items():
            if name != self.key:
                batch[name] = self._other(name, column, locate, workspace)
        if self.labels:
            batch["labels"] = self._causal(batch, locate)
            if "labels" in columns:
                require_aligned("labels", columns["labels"], tokens, locate)
        if "attention_mask" not in columns and is_packed(batch.get("position_ids"), is_token):
            del batch["attention_mask"]
        return batch

    def _padded(self, rows: Ragged, fill: int, workspace: Workspace) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The rows, and a mask of where their values lie."""
        shape = len(rows), -(-(max(rows.lengths.tolist()) or 1) // self.multiple_of) * self.multiple_of
        padded, mask = workspace.empty(shape, np.int64), workspace.empty(shape, np.int64)
        pad(rows, fill, self.side == "left", padded, mask)
        return padded, mask

    def _other(self, name: str, column: Any, locate: Locate, workspace: Workspace) -> Any:
        if (role := role_of(name)) and (rows := Ragged.of(column)) is not None:
            return self._padded(rows, role.fill, workspace)[0]
        return collate(Columns({name: column}, len(column)), locate, workspace)[name]

    def _causal(self, batch: dict[str, Any], locate: Locate) -> NDArray[np.int64]:
        labels, mask = batch.get("labels", batch[self.key]), batch["attention_mask"]
        if np.shape(labels) != mask.shape:
            raise DataError(
                f"{locate(0)}, or another of its batch: 'labels' is not one label a token.\n"
                'Leave labels="causal" out to keep it, or drop it with select().'
            )
        is_token = mask != 0
        labels = np.where(is_token, labels, IGNORED)
        labels[np.arange(len(labels)), is_token.argmax(axis=1)] = IGNORED
        if "position_ids" in batch:
            labels[batch["position_ids"] == 0] = IGNORED
        return labels


def is_packed(positions: Any, mask: Any) -> bool:
    """Whether a document starts after another's token in some row. It takes arrays or tensors, and None for no mask."""
    if getattr(positions, "ndim", 0) != 2 or (mask is not None and mask.shape != positions.shape):
        return False
    starts = positions[:, 1:] == 0
    return bool((starts if mask is None else starts & (mask[:, 1:] != 0) & (mask[:, :-1] != 0)).any())


def pad_with_numpy(rows: Ragged, fill: int, left: bool, padded: NDArray[np.int64], mask: NDArray[np.int64], /) -> None:
    """The native `pad`, for an installation without a compiler."""
    columns = np.arange(padded.shape[1])
    mask[:] = is_value = (columns[::-1] if left else columns) < rows.lengths[:, None]
    padded.fill(fill)
    padded[is_value] = rows.joined()


try:
    from feedline._records import _rows
except ImportError:
    pad = pad_with_numpy
else:
    pad = _rows.pad
