"""Building packed rows from runs of tokens, for datasets, streams and `Varlen` alike."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from feedline._errors import DataError
from feedline._plan.keys import Ids
from feedline._records.columns import Columns, UnstackedList, cell, column_of
from feedline._records.ragged import Ragged
from feedline._text.fields import Locate
from feedline._text.roles import IGNORED, LABELS, MASK, PLAIN, fill_of, label_sources, labels_from, side_of

PackMode = Literal["split", "whole"]


def packed_rows(segments: dict[str, Ragged], key: str, rows: Ids, length: int, pad_id: int) -> Columns:
    """Rows of `length` from runs of tokens, given the row of each. Padding is a document of its own with no labels."""
    count = int(rows[-1]) + 1
    segments = {name: column for name, column in segments.items() if name not in ("position_ids", MASK)}
    room = length - np.bincount(rows, segments[key].lengths).astype(np.int64)
    if len(short := np.flatnonzero(room)):
        places, fills = rows.searchsorted(short, "right"), {name: fill_of(name) for name in segments} | {key: pad_id}
        segments = {name: _with_runs(c, places, room[short], fills[name]) for name, c in segments.items()}
    fields = {name: values.reshape(count, length) for name, values in end_to_end(segments, key).items()}
    for row in short.tolist():
        fields[LABELS][row, length - room[row] :] = IGNORED
    return Columns(fields, count)


def _with_runs(column: Ragged, places: Ids, lengths: Ids, fill: int) -> Ragged:
    """Inserts rows of `fill` before these rows."""
    arrays = {which: column.arrays[which] for which in set(column.which.tolist())} | {-1: np.full(lengths.max(), fill)}
    which, starts = np.insert(column.which, places, -1), np.insert(column.starts, places, 0)
    return Ragged(arrays, which, starts, np.insert(column.lengths, places, lengths), column.form)


def end_to_end(columns: dict[str, Ragged], key: str) -> dict[str, Any]:
    """The columns as flat int64 arrays, with positions and labels that keep the rows apart.

    No attention mask is kept: given one, transformers lets attention cross from one document to the next.
    """
    fields = {name: column.widened() for name, column in columns.items() if name != MASK}
    if "position_ids" in fields:
        firsts = np.flatnonzero(fields["position_ids"] == 0)
    else:
        lengths, zeros = columns[key].lengths, np.zeros(len(columns[key]), np.int64)
        fields["position_ids"] = Ragged({0: np.arange(lengths.max(initial=0))}, zeros, zeros, lengths, "list").widened()
        firsts = (lengths.cumsum() - lengths)[lengths > 0]
    labels = labels_from(fields[key], {name: fields[name] for name in label_sources(fields, PLAIN, side_of(key))})
    fields[LABELS] = labels.copy()
    fields[LABELS][firsts] = IGNORED
    return fields


def names_to_keep(keep: Iterable[str], key: str, mode: PackMode) -> tuple[str, ...]:
    """Checks `pack`'s argument."""
    names = (keep,) if isinstance(keep, str) else tuple(keep)
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f'keep takes the names of fields, as in keep=["image"], not {keep!r}.')
    if names and mode != "whole":
        raise ValueError('keep= needs rows that hold their documents whole.\nPass mode="whole".')
    if taken := [name for name in names if name in (key, LABELS, MASK, "position_ids")]:
        raise ValueError(
            f"keep= names {taken[0]!r}, which packed rows need.\nGive the field another name with rename()."
        )
    return names


def with_kept(
    packed: Columns, keep: Iterable[str], documents: Sequence[Any], which: Ids, rows: Ids, locate: Locate
) -> Columns:
    """Adds these fields of the documents to their rows, as lists. `which` and `rows` have an index for each run."""

    def refusal(name: str, index: int) -> DataError:
        return DataError(
            f"{locate(index)}: the record has no field {name!r} to keep.\n"
            "Give it to every record, as None where there is no value, or take it out of keep=."
        )

    columns = dict(packed.columns)
    for name in keep:
        values = column_of(documents, name, partial(refusal, name), may_be_bare=False)
        cells, bounds = [cell(values, index) for index in which.tolist()], rows.searchsorted(range(len(packed) + 1))
        columns[name] = [UnstackedList(cells[start:stop]) for start, stop in pairwise(bounds.tolist())]
    return Columns(columns, len(packed))
