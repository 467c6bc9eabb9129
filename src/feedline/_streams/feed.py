"""A stream's micro-batches: each position of a step is the next record of one lane."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np

from feedline._engine.batching import Batching
from feedline._engine.feed import Feed, ReadAhead, Wait
from feedline._engine.open_windows import require_quota
from feedline._engine.program import Runtime
from feedline._engine.workers import Workers
from feedline._errors import StateError
from feedline._log import warn
from feedline._ops.context import Cursors, Result, Share, Skip
from feedline._plan.order import Picks
from feedline._plan.schedule import Position, Schedule
from feedline._records.refs import gather
from feedline._streams.buffered import OnePerPart, TokenBatched
from feedline._streams.stage import Cursor, Item, Lane, Stage, Working, nothing_passes
from feedline._streams.work import SHARES, FinishBatch, Shared, StreamWork
from feedline._text.roles import TOKENS
from feedline._text.shares import by_source
from feedline._workers.serialization import is_picklable
from feedline._workers.task import Task
from feedline._workers.workspace import Workspace

_WORTH_A_WARNING = 1024  # Records of one lane to read again.


class StreamFeed(Feed):
    """Reads this shard's lanes. It finds any position by reading on from the last known cursor before it.

    Built-in collation runs in the caller, which is cheaper than sending the records away. A user's goes to the workers.
    """

    def __init__(
        self,
        root: Stage,
        lanes: int,
        batching: Batching,
        schedule: Schedule,
        runtime: Runtime,
        mix_changed_at: Position | None,
    ) -> None:
        self._root, self._lanes, self._batching, self._schedule = root, lanes, batching, schedule
        self._mix_changed_at = mix_changed_at
        self._known_cursors, self._unread, config = runtime.cursors, runtime.unread, runtime.config
        _warn_of_shared_lanes(lanes, schedule.shards)
        stages = tuple(dict.fromkeys(stage for stage in root.walk() if isinstance(stage, Working)))
        if config.is_local:
            require_quota((windows for stage in stages for windows in stage.windows()), schedule)
        self._in_caller = not batching.needs_process or config.workers == 0
        if not (self._in_caller or config.is_threads or is_picklable(batching)):
            warn("This stream's collator does not pickle, so it runs in the caller, unsupervised.", RuntimeWarning)
            self._in_caller = True
        # On threads a collator's draws could not be seeded, so there it runs alone, while the caller waits.
        self._is_sent = not (self._in_caller or config.is_threads)
        work = StreamWork(stages, schedule.order.seed or 0, batching if self._is_sent else None)
        workers = Workers(work, config, "process", runtime.stats)  # Parsing a stream's records holds the GIL.
        self._shared = Shared(work, workers, config, -(-lanes // schedule.shards))
        self._ahead = ReadAhead(schedule, workers.depth if self._is_sent else 0, partial(workers.has_room, "batch"))
        self._ours = self._theirs = _Lanes(root, Lane(0, lanes, -1, self._shared), {})
        self._at_step_start: Cursors = {}
        self._filler: Item | None = None
        self._has_warned = False
        self._is_checked = False

    def take(self, position: Position) -> Result:
        if self._is_sent and ((position.step, position.micro) == (0, 0) or not self._is_checked):
            self._is_checked = True
            if not self._shared.workers.see_our_code():  # The collator stays in this process from now on.
                self._is_sent, self._ahead = False, ReadAhead(self._schedule, 0)
        result = self._ahead.take(position, self._start_from)
        self._shared.workers.poll()
        return result

    def other_shards(self, position: Position) -> Iterator[Result]:
        shared, schedule = self._shared, self._schedule
        for part in range(schedule.steps.parts):
            if part // schedule.accumulate != schedule.shard:
                skipped, shared.skipped = shared.skipped, []  # Their own shards count those.
                try:
                    wait = self._start(position, part, self._theirs)
                finally:
                    shared.skipped = skipped
                yield wait()

    def close(self) -> None:
        self._ahead.discard()
        self._shared.notes.clear()
        self._shared.workers.close()

    def _start_from(self, position: Position) -> Iterator[Wait]:
        self._seek(position)
        for at in self._schedule.positions(position):
            yield self._start(at, self._part(at.micro), self._ours)

    def _part(self, micro: int) -> int:
        return self._schedule.shard * self._schedule.accumulate + micro

    def _seek(self, position: Position) -> None:
        lanes, steps = self._lanes, self._schedule.steps.at(position.lap, position.offset)
        due = _given_before(position.offset, lanes)
        known = [
            *self._known_cursors().items(),
            *(self._at_step_start if position.lap == self._ours.lap else {}).items(),
        ]
        cursors = furthest((lane, cursor) for lane, cursor in known if cursor[0] <= due[lane])
        lane = Lane(0, lanes, position.lap, self._shared)
        self._shared.skipped.clear()
        self._ours, self._theirs = _Lanes(self._root, lane, cursors), _Lanes(self._root, lane, cursors, repeats=True)
        self._at_step_start = cursors
        offsets = (position.offset + n * steps.usual_size for n in range(lanes // np.gcd(lanes, steps.usual_size)))
        parts = [(offset, self._part(micro)) for offset in offsets for micro in range(self._schedule.accumulate)]
        ours = dict.fromkeys(n for at, part in parts for n in (steps.micro_batch(0, at, part)[0] % lanes).tolist())
        is_last_size = steps is self._schedule.steps.phases[-1]  # Another size may give this shard other lanes.
        self._require_cursors(ours if is_last_size else range(lanes), cursors, position)
        due = _given_before(position.offset - self._unread(), lanes)  # No cursor could spare reading what is skipped.
        behind = [n for n in ours if (due[n] - cursors[n][0] > _WORTH_A_WARNING if n in cursors else due[n])]
        if behind and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"{len(behind)} of this shard's lanes have no cursor at this step, so they are read again up to it. To "
                "spare that, save loader.gather_state(), called on every rank, in place of state_dict().",
                stacklevel=1,
            )
        self._ours.open(ours)

    def _require_cursors(self, ours: Iterable[int], cursors: Cursors, position: Position) -> None:
        """Under a changed mix, reading a lane again would give other records than were delivered, and skip some."""
        change = self._mix_changed_at
        if change is None or change.lap != position.lap or change.offset > position.offset:
            return
        given = {lane: cursor[0] for lane, cursor in cursors.items()}
        if lost := [lane for lane in ours if given.get(lane, 0) * self._lanes + lane < change.offset]:
            raise StateError(
                f"The mix has changed, and this state has no cursor for {len(lost)} of this shard's lanes.\n"
                "Resume with the mix and the ranks that saved it, and save loader.gather_state() on every rank after a "
                "step. That state can go on with any mix and ranks."
            )

    def _start(self, position: Position, part: int, lanes: "_Lanes") -> Wait:
        """Takes a micro-batch's records from the lanes, and starts to finish it."""
        shared, grouping = self._shared, self._batching.grouping
        slots, real = self._schedule.steps.micro_batch(position.lap, position.offset, part)
        wanted = slots[:real].tolist()
        lanes.open(slot % self._lanes for slot in wanted)
        items = [item for slot in wanted if (item := lanes.at(slot))]
        real = 0 if grouping.last == "drop" and len(items) < real else len(items)
        self._filler = items[0] if items else self._filler or self._any_item(position.lap)
        items += [self._filler] * ((len(slots) if grouping.last == "pad" else 1) - len(items))
        records = [(ref, origin) for ref, _, origin in items]
        if isinstance(grouping, OnePerPart):
            records = list(records[0][0][: None if real else 1])
            real = real and len(records)
        is_marked = grouping.pads or not (self._root.is_endless or grouping.last == "drop")
        request = FinishBatch(
            gather([ref for ref, _ in records]),
            [origin for _, origin in records],
            Picks.at(slots[:1], position.lap),
            np.arange(len(records)) < real if is_marked else None,
            None if self._is_sent else self._batching,
        )
        shares = self._shares(request, real)
        if not self._in_caller:
            wait: Wait = shared.workers.submit(Task(request), "batch", in_process=not self._is_sent)
        else:
            wait = partial(shared.work, Task(request), Workspace())
        if lanes is self._ours and position.micro + 1 == self._schedule.accumulate:
            self._at_step_start = {**self._at_step_start, **lanes.cursors()}
        seconds, skipped = dict(shared.seconds), shared.skipped[:]
        shared.seconds.clear()
        shared.skipped.clear()
        return partial(_completed, wait, real, seconds, skipped, self._at_step_start, shares)

    def _shares(self, request: FinishBatch, real: int) -> list[Share]:
        if not (first := request.origins[0][SHARES]) or first[0].source is None:
            return []
        key = self._root.key if isinstance(self._root, TokenBatched) else TOKENS
        return by_source(request.records, (origin[SHARES] for origin in request.origins[:real]), key)

    def _any_item(self, lap: int) -> Item:
        for number in range(self._lanes):
            if item := next(self._root.open(Lane(number, self._lanes, lap, self._shared), None), None):
                return item
        raise nothing_passes()


def _given_before(offset: int, lanes: int) -> list[int]:
    """How many records each lane has given before this position of the stream."""
    return [-((lane - offset) // lanes) for lane in range(lanes)]


def _warn_of_shared_lanes(lanes: int, shards: int) -> None:
    if shards >= 2 * lanes:
        warn(
            f"This stream has {lanes} lanes for {shards} ranks, so each lane is read and processed by about "
            f"{shards // lanes} of them. To spare that, choose lanes={shards} or more, in shuffle(window=...) or "
            "stream(). That changes the order, so do it before the run starts."
        )


def furthest(cursors: Iterable[tuple[int, tuple[int, Cursor]]]) -> Cursors:
    """Of each lane's cursors, the one after the most records."""
    return dict(sorted(cursors, key=lambda item: item[1][0]))


def _completed(
    wait: Wait, real: int, seconds: dict[str, float], skipped: list[Skip], cursors: Cursors, shares: list[Share]
) -> Result:
    result = wait()
    return Result(result.value, real, result.nbytes, seconds | result.seconds, skipped, cursors, shares=shares)


@dataclass
class _OpenLane:
    items: Iterator[Item]
    given: int
    cursor: Cursor
    last: Item | None = None


class _Lanes:
    """The open lanes of one pass. With `repeats`, each keeps its last record, since that may be asked for again."""

    def __init__(self, root: Stage, lane: Lane, cursors: Cursors, repeats: bool = False) -> None:
        self._root, self._lane, self._starts, self._repeats = root, lane, cursors, repeats
        self.lap = lane.lap
        self._open: dict[int, _OpenLane] = {}

    def open(self, numbers: Iterable[int]) -> None:
        """Opens lanes before any is read, so that they fetch together and one generator can serve them all."""
        for number in numbers:
            if number not in self._open:
                given, cursor = self._starts.get(number, (0, None))
                self._open[number] = _OpenLane(
                    self._root.open(self._lane._replace(number=number), cursor), given, cursor
                )

    def at(self, slot: int) -> Item | None:
        """The record at a position of the stream, or None if its lane has ended."""
        nth, number = divmod(slot, self._lane.lanes)
        if nth < self._open[number].given - (self._open[number].last is not None):
            del self._open[number]
            self.open([number])
        lane = self._open[number]
        item = lane.last
        for item in islice(lane.items, nth + 1 - lane.given):
            lane.given, lane.cursor = lane.given + 1, item[1]
        lane.last = item if self._repeats else None
        return item if lane.given > nth else None

    def cursors(self) -> Cursors:
        return {number: (lane.given, lane.cursor) for number, lane in self._open.items()}
