"""Running operations on a stream's records, where filters and `skip_errors` leave some out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from feedline._ops.context import Run, Skip
from feedline._ops.maps import Verdict
from feedline._ops.reader import Chain
from feedline._ops.skipping import SkipErrors, is_records_fault, patiently, summary
from feedline._plan.order import Picks

Sifted = tuple[Sequence[Any], list[int]]
"""Records, and their places in the chunk."""


@dataclass(frozen=True)
class Sieve:
    chain: Chain
    seed: int
    picks: Picks
    read: Callable[[list[int]], Sequence[Any]]
    locate: Callable[[int], str]
    run: Run

    def __call__(self) -> Sifted:
        return self._sift(len(self.chain.operations), list(range(len(self.picks))))

    def _sift(self, stop: int, places: list[int]) -> Sifted:
        """What is left of these records after `stop` operations."""
        if stop == 0:
            return self.read(places), places
        operation = self.chain.operations[stop - 1]
        if isinstance(operation, SkipErrors):
            return self._guarded(stop, places, operation.limit)
        records, places = self._sift(stop - 1, places)
        results = self._apply(stop, records, places)
        if not isinstance(operation, Verdict):
            return results, places
        kept = [index for index, verdict in enumerate(results) if verdict]
        return [records[index] for index in kept], [places[index] for index in kept]

    def _apply(self, stop: int, records: Sequence[Any], places: list[int]) -> Sequence[Any]:
        if not places:
            return []
        picks, part = self.picks[np.array(places)], slice(stop - 1, stop)
        return self.chain.apply(
            records, self.seed, picks, lambda n: self.locate(places[n]), self.run.only(places), part
        )

    def _guarded(self, stop: int, places: list[int], limit: int) -> Sifted:
        def attempt(places: list[int]) -> Sifted:
            records, places = self._sift(stop - 1, places)
            return self._apply(stop, records, places), places

        deaths = {place: why for place, why in self.run.condemned if place in places}
        skipped = len(self.run.skipped)
        try:
            if not deaths:
                return patiently(partial(attempt, places), self.run)
        except Exception as error:
            if not is_records_fault(error):
                raise
            del self.run.skipped[skipped:]
            if len(places) == 1:
                deaths = {places[0]: summary(error, self.locate(places[0]))}
        if len(places) == 1:
            self.run.skipped.append(Skip(places[0], self.locate(places[0]), deaths[places[0]], limit))
            return [], []
        halves = [self._guarded(stop, half, limit) for half in (places[: len(places) // 2], places[len(places) // 2 :])]
        return [*halves[0][0], *halves[1][0]], halves[0][1] + halves[1][1]
