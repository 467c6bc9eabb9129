"""Which group each step of a lap belongs to. This is part of the frozen order.

A lap is cut into rounds. Each round holds an equal share of every group's turns, shuffled, and a group's own steps stay
in their order. So finding a step takes a search over the rounds and one round's table, however long the lap is.

    rounds   |  b a a c a b a  |  a a b a b a  |  a c b a a b a  |
"""

from bisect import bisect_right
from functools import lru_cache, partial

import numpy as np

from feedline._plan.keys import Ids, derive, record_keys
from feedline._plan.permutation import permute

_TURNS_IN_A_ROUND = 1024


class Interleave:
    """Group `g` has `counts[g]` steps. Where `joined[g]` is 1, its last two are one turn, so they stay together.

    With no seed, the groups come one after another.
    """

    def __init__(self, counts: Ids, joined: Ids, seed: int | None) -> None:
        self._turns, self._joined, self._seed = counts - joined, joined, seed
        self._starts = np.cumsum(counts) - counts
        self._rounds = max(1, int(self._turns.sum()) // max(_TURNS_IN_A_ROUND, len(counts)))

    def step(self, lap: int, index: int) -> tuple[int, int]:
        """The group of the step at this index in the lap, and which of that group's steps it is."""
        if self._seed is None:
            group = int(self._starts.searchsorted(index, "right")) - 1
            return group, index - int(self._starts[group])
        number = bisect_right(range(self._rounds), index, key=partial(_first_step, self, lap)) - 1
        group, nth = _table(self, lap, number)[index - _first_step(self, lap, number)].tolist()
        return group, nth

    def turns_before(self, lap: int, number: int) -> Ids:
        """Each group's turns before this round. A random phase spreads the small groups over the whole lap."""
        groups = np.arange(len(self._turns))
        keys = record_keys(self._seed or 0, "group phases", np.full_like(groups, lap), groups)
        phases: Ids = (keys % np.uint64(self._rounds)).astype(np.int64)
        return (self._turns * number + phases) // self._rounds

    def steps_in(self, turns: Ids) -> Ids:
        """Each group's steps in its first `turns` turns."""
        return np.where(turns == self._turns, turns + self._joined, turns)

    def table(self, lap: int, number: int) -> Ids:
        """A row for each step of a round: its group, and which of that group's steps it is."""
        before = self.turns_before(lap, number)
        counts = self.turns_before(lap, number + 1) - before
        groups, ranks = np.repeat(np.arange(len(counts)), counts), np.arange(counts.sum())
        shuffled = groups[permute(ranks, len(ranks), derive(self._seed or 0, lap, "groups", number))]
        nth = np.empty_like(shuffled)
        nth[np.argsort(shuffled, kind="stable")] = ranks + (before - counts.cumsum() + counts)[groups]
        steps = 1 + self._joined[shuffled] * (nth == self._turns[shuffled] - 1)
        rows = np.repeat(np.column_stack([shuffled, nth]), steps, axis=0)
        rows[steps.cumsum() - 1, 1] += steps - 1
        return rows


@lru_cache(maxsize=256)
def _first_step(interleave: Interleave, lap: int, number: int) -> int:
    return int(interleave.steps_in(interleave.turns_before(lap, number)).sum())


_table = lru_cache(maxsize=8)(Interleave.table)
