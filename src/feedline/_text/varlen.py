"""`Varlen`: records of tokens as one row with no padding."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from feedline._ops.collate import Collation
from feedline._text.fields import Locate, field_of, kept_names, token_columns
from feedline._text.rows import end_to_end
from feedline._workers.workspace import Workspace


@dataclass(frozen=True)
class Varlen(Collation):
    """Collates documents, or packed rows, end to end into one row, with what variable-length attention needs.

    The batch has the tokens, `position_ids` and causal `labels`, each shaped (1, tokens); and under the names that
    transformers uses, `cu_seq_lens_q`, `cu_seq_lens_k`, `max_length_q` and `max_length_k`. What `pack` has kept
    of the documents is joined likewise, into the list of that one row.
    """

    key: str = "input_ids"

    def _collate(self, records: Sequence[Any], locate: Locate, workspace: Workspace) -> dict[str, Any]:
        fields = end_to_end(token_columns(records, self.key, locate), self.key)
        bounds = np.append(np.flatnonzero(fields["position_ids"] == 0), len(fields[self.key])).astype(np.int32)
        longest = int(np.diff(bounds).max(initial=0))
        lengths = {"cu_seq_lens_q": bounds, "cu_seq_lens_k": bounds, "max_length_q": longest, "max_length_k": longest}
        remedy = "Keep it in every source."
        kept = {name: [list(chain(*field_of(records, name, locate, remedy)))] for name in kept_names(records)}
        return {name: values[None] for name, values in fields.items()} | lengths | kept
