"""Building packed rows from runs of tokens, for datasets, streams and `Varlen` alike."""

from typing import Any, Literal

import numpy as np

from feedline._plan.keys import Ids
from feedline._records.columns import Columns
from feedline._records.ragged import Ragged
from feedline._text.fields import IGNORED, role_of

PackMode = Literal["split", "whole"]


def packed_rows(segments: dict[str, Ragged], key: str, rows: Ids, length: int, pad_id: int) -> Columns:
    """Rows of `length` from runs of tokens, given the row of each. Padding is a document of its own with no labels."""
    fields = end_to_end({name: column for name, column in segments.items() if name != "position_ids"}, key)
    count = int(rows[-1]) + 1
    if len(fields[key]) == count * length:
        return Columns({name: values.reshape(count, length) for name, values in fields.items()}, count)
    columns = np.arange(length) - np.bincount(rows, segments[key].lengths).astype(np.int64)[:, None]
    is_token, fills, packed = columns < 0, {key: pad_id, "position_ids": columns}, {}
    for name, values in fields.items():
        packed[name] = np.full(is_token.shape, fills.get(name, role.fill if (role := role_of(name)) else 0), np.int64)
        packed[name][is_token] = values
    return Columns(packed, count)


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
