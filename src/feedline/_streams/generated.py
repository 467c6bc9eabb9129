"""The stage that runs a user's generator or iterable dataset."""

from __future__ import annotations

import base64
import copy
import os
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from feedline._engine.workers import Pending
from feedline._ops.blame import blame
from feedline._ops.context import Result, TaskContext
from feedline._ops.global_generators import borrowed
from feedline._plan.keys import record_keys
from feedline._records import cells
from feedline._records.footprint import REF_BYTES, footprint
from feedline._records.refs import Ref, refs_to
from feedline._records.values import copied
from feedline._streams.budget import LARGEST_CHUNK_BYTES
from feedline._streams.stage import Cursor, Item, Lane, Working
from feedline._streams.work import StreamWork
from feedline._workers.task import Task
from feedline._workers.workspace import Workspace

_PULL_SECONDS, _LARGEST_PULL = 0.02, 1024
_KEPT_LAPS = 3
_FREELY_HELD, _MOST_HELD = 128 << 20, 2 << 30  # Bytes in one dealer's queues.
_LONGEST_LAG = 1 << 14  # Records. Lanes fill their buffers one after another, so some lag is normal.
_END = object()

Saved = tuple[int, str] | None
"""A count of records, and the iterable's own state after that many."""


class _Pull(NamedTuple):
    """A request for the next records of one iterator. A worker that does not have it at `start` makes it again."""

    stage: int
    token: bytes
    lane: int | None
    """None where one iterator is dealt out over all lanes."""
    lap: int
    start: int
    saved: Saved
    max_bytes: int = 0
    wanted: frozenset[int] = frozenset()

    def run(self, work: StreamWork, context: TaskContext) -> Result:
        """The value is each lane's records with their indexes, and the request that follows unless there is no more."""
        stage: Generated = work.stages[self.stage]
        iterator = stage.iterators.take(self.token)
        if iterator is None or iterator.count > self.start:
            iterator = _Iterator(stage, self, work.seed)
        lanes: defaultdict[int, dict[int, Any]] = defaultdict(dict)
        count, size, begun, following = 0, 0, perf_counter(), None
        with borrowed() if context.workspace.owns_process else nullcontext(lambda key: None) as seed:
            while following is None and (record := iterator.next(context.workspace, seed)) is not _END:
                index = iterator.count - 1
                lane = index % stage.lanes if self.lane is None else self.lane
                if index >= self.start and lane in self.wanted:
                    lanes[lane][index] = copied(record)  # A generator may yield one dict again and again.
                    count, size = count + 1, size + footprint(record) + REF_BYTES
                    if count >= _LARGEST_PULL or size >= self.max_bytes or perf_counter() - begun >= _PULL_SECONDS:
                        following = self._replace(start=iterator.count, saved=iterator.saved())
                        stage.iterators.put(self.token, iterator, most=4 * stage.lanes)
        # A table for each lane, so that a lagging lane keeps no other lane's records alive.
        refs = {lane: zip(records, refs_to(list(records.values())), strict=True) for lane, records in lanes.items()}
        context.charge("stream", begun)
        return Result(({lane: list(each) for lane, each in refs.items()}, following), count, size, context.seconds, ())

    def locate(self, work: StreamWork, index: int) -> str:
        stage: Generated = work.stages[self.stage]
        return f"{stage.locate(stage.number(self.start, self.lane), self.lap)}, or one soon after"


@dataclass(frozen=True, eq=False)
class Generated(Working):
    """`factory(lane, lanes)` if `by_lane`; else record `i` of `factory()` goes to lane `i % lanes`."""

    factory: Callable[..., Iterable[Any]]
    by_lane: bool
    lanes: int
    iterators: _OpenIterators = field(default_factory=lambda: _OpenIterators(), repr=False)

    def open(self, lane: Lane, cursor: Cursor) -> Iterator[Item]:
        lane.shared.budget.add_reader(self)
        taken, saved = cursor or (0, None)
        first = taken if self.by_lane else taken * self.lanes + lane.number
        queue = _LaneQueue(lane.number, first, saved and tuple(saved))
        if self.by_lane:
            _Dealer(self, lane, [queue]).begin()
        else:
            queue = self._attach(lane, queue, is_at_start=not taken)
        return self._items(lane, queue)

    may_be_endless = True

    def locate(self, number: int, epoch: int) -> str:
        nth, lane = divmod(number, self.lanes)
        return f"record {nth} of lane {lane} of the stream" if self.by_lane else f"record {number} of the stream"

    def number(self, index: int, lane: int | None) -> int:
        return index if lane is None else index * self.lanes + lane

    def __str__(self) -> str:
        return "stream(by lane)" if self.by_lane else "stream(dealt)"

    def _attach(self, lane: Lane, queue: _LaneQueue, is_at_start: bool) -> _LaneQueue:
        """Attaches this lane to a shared iterator, so that the user's generator runs once a pass, not once a lane."""
        laps: dict[int, _Pass] = lane.shared.notes.setdefault(self, {})
        is_late = any(other.dealer.has_begun for other in laps.values())
        if lane.lap not in laps:
            laps[lane.lap] = _Pass(_Dealer(self, lane), set(), {})
        lap = laps[lane.lap]
        for old in list(laps)[:-_KEPT_LAPS]:
            del laps[old]
        lap.opened.add(lane.number)
        if is_at_start and lane.number in lap.spare:
            queue = lap.spare.pop(lane.number)
            queue.is_spare = False
            return queue
        if lap.dealer.has_begun or lane.number in lap.dealer.queues:
            lap.dealer = _Dealer(self, lane)
        lap.dealer.add(queue)
        if is_at_start and is_late:
            for number in set(range(self.lanes)) - lap.opened - lap.spare.keys():
                lap.spare[number] = _LaneQueue(number, number, None, is_spare=True)
                lap.dealer.add(lap.spare[number])
        return queue

    def _items(self, lane: Lane, queue: _LaneQueue) -> Iterator[Item]:
        stage = lane.shared.number(self)

        def item(index: int, ref: Ref, saved: Saved) -> Item:
            queue.first, queue.saved, nth = index + 1, saved, index if self.by_lane else index // self.lanes
            return ref, (nth + 1, saved), (stage, nth * self.lanes + lane.number, lane.lap, ())

        while queue.records or queue.dealer.deal(queue):
            while queue.records:
                yield item(*queue.records.popleft())


@dataclass(eq=False)
class _LaneQueue:
    """One lane's records that a dealer has read. The next is at index `first` or later, and `saved` lies before it."""

    lane: int
    first: int
    saved: Saved
    is_spare: bool = False
    """Whether it is kept for a lane that has not opened, and may never."""
    records: deque[tuple[int, Ref, Saved]] = field(default_factory=deque)
    dealer: _Dealer = field(init=False)


@dataclass
class _Pass:
    dealer: _Dealer
    """The pass's latest dealer, which takes more lanes until it begins."""
    opened: set[int]
    spare: dict[int, _LaneQueue]


class _Dealer:
    """Pulls from one iterator, a chunk ahead, and deals the records to its lanes' queues.

    Lanes that fall far behind move to a dealer of their own, which reads their records again when they want them.
    """

    def __init__(self, stage: Generated, lane: Lane, queues: Iterable[_LaneQueue] = ()) -> None:
        self._stage, self._lane = stage, lane
        self.queues: dict[int, _LaneQueue] = {}
        self.has_begun = False
        self._pending: Pending | None = None
        self._successor: _Dealer | None = None
        for queue in queues:
            self.add(queue)

    def add(self, queue: _LaneQueue) -> None:
        queue.records.clear()
        self.queues[queue.lane], queue.dealer = queue, self

    def begin(self) -> None:
        shared, queues = self._lane.shared, self.queues.values()
        lane, start = self._lane.number if self._stage.by_lane else None, min(queue.first for queue in queues)
        earliest = min((queue.saved for queue in queues), key=lambda saved: saved[0] if saved else 0)
        self.has_begun = True
        self._submit(_Pull(shared.number(self._stage), os.urandom(8), lane, self._lane.lap, start, earliest))

    def deal(self, asking: _LaneQueue) -> bool:
        """Waits for the next records, and queues them for their lanes. False once there are no more."""
        if not self.has_begun:
            self.begin()
        if self._pending is None:
            return False
        result, saved, self._pending = self._lane.shared.result(self._pending), self._pending.task.payload.saved, None
        lanes, following = result.value
        for lane, records in lanes.items():
            queue = self.queues[lane]
            queue.records += [(index, ref, saved) for index, ref in records if index >= queue.first]
        if following is not None:
            self._detach_lagging(asking, result.nbytes // result.records)
            self._submit(following)
        return True

    def _detach_lagging(self, asking: _LaneQueue, record_size: int) -> None:
        queues = [queue for queue in self.queues.values() if queue is not asking]
        if (held := sum(len(queue.records) for queue in queues) * record_size) <= min(
            _FREELY_HELD, self._lane.shared.workers.max_bytes
        ):
            return
        longest = max(len(queue.records) for queue in queues)
        # Lanes that lag nearly as far as the worst move with it, so that they share the new iterator.
        lag = longest // 2 if longest > _LONGEST_LAG or held > _MOST_HELD else longest
        for queue in queues:
            if queue.is_spare or len(queue.records) > lag:
                if self._successor is None or self._successor.has_begun:
                    self._successor = _Dealer(self._stage, self._lane)
                self._successor.add(self.queues.pop(queue.lane))

    def _submit(self, pull: _Pull) -> None:
        size = min(self._lane.shared.budget.chunk_bytes * len(self.queues), LARGEST_CHUNK_BYTES)
        task = Task(pull._replace(max_bytes=size, wanted=frozenset(self.queues)), affinity=pull.lane or 0)
        self._pending = self._lane.shared.workers.submit(task, self._stage)


class _Iterator:
    """An iterator in a worker. The global generators are seeded for each record, so a replay gives the same."""

    def __init__(self, stage: Generated, pull: _Pull, seed: int) -> None:
        self._stage, self._pull, self._seed = stage, pull, seed
        self.count = 0
        self._iterator: Iterator[Any] | None = None
        self._stateful: Any = None
        self._keys: tuple[int, list[int]] = (-1, [])

    def next(self, workspace: Workspace, seed: Callable[[int], None]) -> Any:
        workspace.beat()
        try:
            if self._iterator is None:
                seed(self._key(-1))
                self._iterator = self._start()
            seed(self._key(self.count))
            record = next(self._iterator, _END)
        except Exception as error:
            blame(error, self._stage.locate(self._stage.number(self.count, self._pull.lane), 0))
            raise
        self.count += record is not _END
        return record

    def saved(self) -> Saved:
        if self._stateful is None or _has_shuffle_buffer(self._stateful):
            return None
        state = self._stateful.state_dict()
        try:
            return self.count, base64.b64encode(cells.pack(state)).decode()
        except cells.Unstorable:
            return None

    def _start(self) -> Iterator[Any]:
        pull, saved = self._pull, self._pull.saved
        iterable = self._stage.factory() if pull.lane is None else self._stage.factory(pull.lane, self._stage.lanes)
        if not isinstance(iterable, Iterable):
            raise TypeError(f"A stream's function must yield records, and this returned a {type(iterable).__name__}.")
        if _is_stateful(iterable) or hasattr(iterable, "set_epoch"):
            iterable = copy.deepcopy(iterable)  # The function may hand one object to every lane.
        if hasattr(iterable, "set_epoch"):
            iterable.set_epoch(pull.lap % (1 << 31))
        iterator = None if _is_stateful(iterable) else iter(iterable)
        self._stateful = iterable if iterator is None else iterator if _is_stateful(iterator) else None
        if saved and self._stateful is not None:
            self._stateful.load_state_dict(cells.unpack(base64.b64decode(saved[1])))
            self.count = saved[0]
        return iter(iterable) if iterator is None else iterator

    def _key(self, index: int) -> int:
        block, within = divmod(index + 1, _LARGEST_PULL)
        if self._keys[0] != block:
            ids = np.arange(block * _LARGEST_PULL, (block + 1) * _LARGEST_PULL)
            laps = np.full_like(ids, self._pull.lap)
            self._keys = block, record_keys(self._seed, f"stream/{self._pull.lane}", laps, ids).tolist()
        return self._keys[1][within]


class _OpenIterators:
    """The iterators that one worker keeps between pulls. A pickled copy starts with none."""

    def __init__(self) -> None:
        self._running: dict[bytes, _Iterator] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _OpenIterators, ()

    def take(self, token: bytes) -> _Iterator | None:
        with self._lock:
            return self._running.pop(token, None)

    def put(self, token: bytes, running: _Iterator, most: int) -> None:
        with self._lock:
            self._running[token] = running
            for old in list(self._running)[:-most]:
                del self._running[old]


def _is_stateful(value: object) -> bool:
    return hasattr(value, "state_dict") and hasattr(value, "load_state_dict")


def _has_shuffle_buffer(part: object) -> bool:
    """Hugging Face's iterable datasets leave such a buffer out of their state, and would lose its records."""
    inside = [
        getattr(part, "_ex_iterable", None),
        getattr(part, "ex_iterable", None),
        *getattr(part, "ex_iterables", ()),
    ]
    return "BufferShuffled" in type(part).__name__ or any(_has_shuffle_buffer(p) for p in inside if p is not None)
