"""A stream's micro-batches: each position of a step is the next record of one lane."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from feedline._engine.feed import Feed
from feedline._ops.context import Made, Place, Run
from feedline._plan.order import Picks
from feedline._plan.schedule import Position, Schedule
from feedline._records.values import size_of
from feedline._streams.crew import Crew
from feedline._streams.stage import Cursor, Item, Lane, Stage, nothing_passes
from feedline._workers.workspace import Workspace

if TYPE_CHECKING:
    from feedline._pipeline.stream import Stream

Cursors = Mapping[int, tuple[int, Cursor]]
"""For some lanes: how many records each has given, and its cursor there."""

_WORTH_A_WARNING = 1024  # Records of one lane to read again.


class LaneFeed(Feed):
    """Reads this shard's lanes. It finds any position by reading on from the last cursor before it that is `known`."""

    def __init__(self, data: Stream, root: Stage, schedule: Schedule, crew: Crew, known: Callable[[], Cursors]) -> None:
        self._data, self.root, self.schedule, self._crew, self._known = data, root, schedule, crew, known
        self._ours = self._theirs = _Lanes(root, Lane(0, data._lanes, -1, crew), {})
        self._expected: Position | None = None
        self._at_step_start: Cursors = {}
        self._filler: Item | None = None
        self._has_warned = False

    def take(self, position: Position) -> Made:
        if position != self._expected:
            self._seek(position)
        self._expected = None  # If this fails, some lanes have moved and others not.
        made = self._make(position, self._part(position.micro), self._ours)
        self._expected = self.schedule.after(position)
        if self._expected.micro == 0:
            self._at_step_start = {**self._at_step_start, **self._ours.cursors()}
        _ = self._crew.has_idle_workers
        return made._replace(place=Place(self._at_step_start))

    def others(self, position: Position) -> Iterator[Made]:
        """The other shards' micro-batches of a step, at the cost of reading their lanes."""
        skipped = self._crew.skipped
        for part in self._other_parts():
            self._crew.skipped = []  # Their own shards count those.
            try:
                made = self._make(position, part, self._theirs)
            finally:
                self._crew.skipped = skipped
            yield made

    def close(self) -> None:
        self._crew.close()

    def _part(self, micro: int) -> int:
        return self.schedule.shard * self.schedule.accumulate + micro

    def _other_parts(self) -> list[int]:
        return [
            part
            for part in range(self.schedule.steps.parts)
            if not self._part(0) <= part < self._part(self.schedule.accumulate)
        ]

    def _seek(self, position: Position) -> None:
        lanes, steps = self._data._lanes, self.schedule.steps
        due = {lane: -((lane - position.offset) // lanes) for lane in range(lanes)}
        candidates = [*self._known().items(), *(self._at_step_start if position.lap == self._ours.lap else {}).items()]
        cursors = dict(sorted((item for item in candidates if item[1][0] <= due[item[0]]), key=lambda item: item[1][0]))
        lane = Lane(0, lanes, position.lap, self._crew)
        self._crew.skipped.clear()
        self._ours, self._theirs = _Lanes(self.root, lane, cursors), _Lanes(self.root, lane, cursors)
        self._at_step_start = cursors
        # All at once, so that they fetch together, and so that one generator can serve them all.
        offsets = (
            position.offset + step * steps.usual_size for step in range(lanes // np.gcd(lanes, steps.usual_size))
        )
        parts = [(offset, self._part(micro)) for offset in offsets for micro in range(self.schedule.accumulate)]
        ours = dict.fromkeys(
            lane for at, part in parts for lane in (steps.micro_batch(0, at, part)[0] % lanes).tolist()
        )
        behind = [n for n in ours if (due[n] - cursors[n][0] > _WORTH_A_WARNING if n in cursors else due[n])]
        if behind and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"{len(behind)} of this shard's lanes have no cursor at this step, so they are read again up to it. To "
                "spare that, save loader.gather_state(), called on every rank, in place of state_dict().",
                stacklevel=1,
            )
        for number in ours:
            self._ours.lane(number)

    def _make(self, position: Position, part: int, lanes: _Lanes) -> Made:
        batching, crew = self._data._batching, self._crew
        assert batching is not None
        places, real = self.schedule.steps.micro_batch(position.lap, position.offset, part)
        if lanes is self._theirs:
            for number in np.unique(places[:real] % self._data._lanes).tolist():
                lanes.lane(number)  # Together, as in `_seek`.
        items = [item for place in places[:real].tolist() if (item := lanes.at(place))]
        is_one_pass, last = not self.root.is_endless, batching.grouping.last
        real = 0 if last == "drop" and len(items) < real else len(items)
        self._filler = items[0] if items else self._filler or self._any_item(position.lap)
        items += [self._filler] * ((len(places) if last == "pad" else 1) - len(items))
        if self._data._is_by_tokens:
            ((records, _, origin),) = items
            items, real = [(record, None, origin) for record in records[: None if real else 1]], real and len(records)
        valid = np.arange(len(items)) < real if batching.grouping.pads or (is_one_pass and last != "drop") else None
        run = Run(Workspace(), range(len(items)))
        records, picks = [record for record, _, _ in items], Picks.at(places[:1], position.lap)
        batch = batching.finish(
            records, self._data._seed or 0, picks, lambda n: crew.stages.where(items[n][2]), valid, run
        )
        seconds, skipped = dict(crew.seconds) | run.seconds, crew.skipped[:]
        crew.seconds.clear()
        crew.skipped.clear()
        return Made(batch, real, size_of(batch), seconds, skipped)

    def _any_item(self, lap: int) -> Item:
        for number in range(self._data._lanes):
            if item := next(self.root.open(Lane(number, self._data._lanes, lap, self._crew), None), None):
                return item
        raise nothing_passes()


class _Lanes:
    """The open lanes of one pass."""

    def __init__(self, root: Stage, lane: Lane, cursors: Cursors) -> None:
        self._root, self._lane, self._starts = root, lane, cursors
        self.lap = lane.lap
        self._open: dict[int, _Reading] = {}

    def lane(self, number: int) -> _Reading:
        if number not in self._open:
            given, cursor = self._starts.get(number, (0, None))
            self._open[number] = _Reading(self._root.open(self._lane._replace(number=number), cursor), given, cursor)
        return self._open[number]

    def at(self, position: int) -> Item | None:
        nth, number = divmod(position, self._lane.lanes)
        lane = self.lane(number)
        if nth < lane.given - 1 or (nth < lane.given and lane.last is None):
            del self._open[number]
            lane = self.lane(number)
        for item in islice(lane.items, nth + 1 - lane.given):
            lane.given, lane.cursor, lane.last = lane.given + 1, item[1], item
        return lane.last if lane.given > nth else None

    def cursors(self) -> Cursors:
        return {number: (lane.given, lane.cursor) for number, lane in self._open.items()}


class _Reading:
    def __init__(self, items: Iterator[Item], given: int, cursor: Cursor) -> None:
        self.items, self.given, self.cursor = items, given, cursor
        self.last: Item | None = None
