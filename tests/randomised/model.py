"""What the manual promises of a pipeline's output, in plain Python that knows nothing of feedline.

A record is a dict with an `id` and its `input_ids`. No two records share a token, so a token tells where it came from.
"""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

IDS_A_SOURCE = 1000
LONGEST = 12
PAD = 0


def document(number):
    return {"id": number, "input_ids": [1 + number * LONGEST + place for place in range(1 + number**2 % 23 % LONGEST)]}


def id_of(token):
    return (token - 1) // LONGEST


@dataclass(frozen=True)
class Data:
    """The ids of one pass over a source, after its operations."""

    ids: list
    passes: int = 1
    is_ordered: bool = True
    """Whether they come in the order of `ids`."""
    lanes: int = 1
    is_stream: bool = False
    longest: int = LONGEST

    def keeping(self, wanted):
        return replace(self, ids=[number for number in self.ids if wanted(number)])

    def tokens(self, number):
        return document(number)["input_ids"][: self.longest]

    @property
    def epoch(self):
        return self.ids * self.passes


def check_records(data, records):
    """Each record is one of the data's, and whole."""
    for record in records:
        assert record["id"] in data.ids
        assert record["input_ids"] == data.tokens(record["id"])


def check_epoch(data, ids, may_drop):
    """An epoch has every record once for each pass."""
    _check_same(ids, data.epoch, may_drop)
    if data.is_ordered:
        assert ids == data.epoch[: len(ids)]


def check_passes(data, ids):
    """A source that is read without lanes finishes each pass before it starts the next."""
    for start in range(0, len(ids), len(data.ids)):
        check_epoch(replace(data, passes=1), ids[start : start + len(data.ids)], may_drop=True)


def check_step_sizes(sizes, records, size, last):
    """The steps of an epoch of a dataset, on one shard."""
    whole, remainder = divmod(records, size)
    assert sizes == [size] * whole + [remainder] * (remainder > 0 and last != "drop")


def check_proportions(weights, steps, lanes):
    """After every step, each source has its share to within about two records, or one in each lane."""
    for so_far in accumulate(Counter(number // IDS_A_SOURCE for number in step) for step in steps):
        for source, weight in enumerate(weights):
            share = so_far.total() * weight / sum(weights)
            assert abs(so_far[source] - share) <= (max(2, 1.5 * lanes) if weight else 0)


def runs_in(row, length):
    """The runs of tokens in a packed row, each from one document. Checks the row's positions and labels."""
    tokens, positions = row["input_ids"], row["position_ids"]
    assert (len(tokens), len(positions), positions[0]) == (length, length, 0)
    starts = [place for place, position in enumerate(positions) if position == 0]
    runs = [tokens[start:stop] for start, stop in pairwise([*starts, length])]
    assert positions == [place for run in runs for place in range(len(run))]
    assert row["labels"] == [-100 if place == 0 or t == PAD else t for run in runs for place, t in enumerate(run)]
    if set(runs[-1]) == {PAD}:
        runs.pop()
    for run in runs:
        assert run == list(range(run[0], run[0] + len(run)))
        assert id_of(run[0]) == id_of(run[-1])
    return runs


def check_run(data, run, length, mode):
    """A run is part of a document, and "whole" cuts none that fits."""
    tokens = data.tokens(id_of(run[0]))
    assert id_of(run[0]) in data.ids
    assert run[-1] in tokens
    assert mode == "split" or len(tokens) > length or run == tokens


def check_packed_epoch(data, rows, mode, may_drop):
    """An epoch has every token once for each pass. A dataset's "split" rows are its documents end to end."""
    tokens = [token for row in rows for token in row["input_ids"]]
    real = [token for token in tokens if token != PAD]
    _check_same(real, [token for number in data.epoch for token in data.tokens(number)], may_drop)
    if mode == "split" and not data.is_stream and rows:
        ids = [id_of(token) for token in real if token == data.tokens(id_of(token))[0]]
        assert [token for number in ids for token in data.tokens(number)][: len(real)] == tokens[: len(real)]
        assert len(tokens) - len(real) < len(rows[0]["input_ids"])
        check_epoch(data, ids, may_drop)


def _check_same(found, expected, may_drop):
    assert not Counter(found) - Counter(expected), "too often"
    assert may_drop or not Counter(expected) - Counter(found), "missing"
