"""`Varlen`: records of tokens as one row with no padding."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline._ops.collate import Collation
from feedline._records.ragged import Ragged
from feedline._text.fields import IGNORED, Locate, token_columns
from feedline._workers.workspace import Workspace


@dataclass(frozen=True)
class Varlen(Collation):
    """Collates documents, or packed rows, end to end into one row, with what variable-length attention needs.

    The batch has the tokens, `position_ids` and causal `labels`, each shaped (1, tokens); and under the names that
    transformers uses, `cu_seq_lens_q`, `cu_seq_lens_k`, `max_length_q` and `max_length_k`.
    """

    key: str = "input_ids"

    def _collate(self, records: Sequence[Any], locate: Locate, workspace: Workspace) -> dict[str, Any]:
        fields = end_to_end(token_columns(records, self.key, locate), self.key)
        bounds = np.append(np.flatnonzero(fields["position_ids"] == 0), len(fields[self.key])).astype(np.int32)
        longest = int(np.diff(bounds).max(initial=0))
        lengths = {"cu_seq_lens_q": bounds, "cu_seq_lens_k": bounds, "max_length_q": longest, "max_length_k": longest}
        return {name: values[None] for name, values in fields.items()} | lengths


def end_to_end(columns: dict[str, Ragged], key: str) -> dict[str, Any]:
    """The columns as flat int64 arrays, with positions and labels that keep the rows apart.

    No attention mask is kept: given one, transformers lets attention cross from one document to the next.
    """
    fields = {name: column.joined().astype(np.int64) for name, column in columns.items() if name != "attention_mask"}
    if "position_ids" not in fields:
        lengths = columns[key].lengths
        fields["position_ids"] = np.arange(len(fields[key])) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    fields["labels"] = np.where(fields["position_ids"] == 0, IGNORED, fields.get("labels", fields[key]))
    return fields
