"""The stage that runs a user's generator or iterable dataset."""

from __future__ import annotations

import base64
import copy
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from feedline._pipeline.blame import blame
from feedline._pipeline.global_generators import borrowed
from feedline._pipeline.run import size_of
from feedline._pipeline.stored import cells
from feedline._pipeline.streams.crew import Crew, Stages, Working
from feedline._pipeline.streams.stage import Cursor, Item, Lane
from feedline._plan.keys import record_keys
from feedline._sources.sequence import copied
from feedline._workers.workspace import Workspace

_PULL_SECONDS, _PULL_BYTES, _LARGEST_PULL = 0.02, 1 << 20, 1024
_KEPT_LAPS = 3
_END = object()

Saved = tuple[int, str] | None
"""A count of records, and the iterable's own state after that many."""


class _Pull(NamedTuple):
    """The next records of one iterator. A worker that does not have it at `start` makes it again, so this is pure."""

    token: bytes
    lane: int | None
    """None where one iterator is dealt out over all lanes."""
    lap: int
    start: int
    saved: Saved
    wanted: frozenset[int]


class _Pulled(NamedTuple):
    records: list[tuple[int, Any]]
    stop: int
    saved: Saved
    has_ended: bool
    seconds: float


@dataclass(frozen=True, eq=False)
class Generated(Working):
    """`factory(lane, lanes)` if `by_lane`; else record `i` of `factory()` goes to lane `i % lanes`."""

    factory: Callable[..., Iterable[Any]]
    by_lane: bool
    lanes: int
    live: _Live = field(default_factory=lambda: _Live(), repr=False)

    def open(self, lane: Lane, cursor: Cursor) -> Iterator[Item]:
        taken, saved = cursor or (0, None)
        first = taken if self.by_lane else taken * self.lanes + lane.number
        dealer = _Dealer(self, lane) if self.by_lane else self._dealer_for(lane, first)
        return self._items(lane, dealer, dealer.join(lane.number, first, saved and tuple(saved)), taken)

    def work(self, order: _Pull, workspace: Workspace, stages: Stages) -> _Pulled:
        with borrowed() if workspace.owns_process else nullcontext(lambda key: None) as seed:
            return self._pull(order, workspace, stages, seed)

    @property
    def may_be_endless(self) -> bool:
        return True

    def _pull(self, order: _Pull, workspace: Workspace, stages: Stages, seed: Callable[[int], None]) -> _Pulled:
        running = self.live.take(order.token)
        if running is None or running.count > order.start:
            running = _Running(self, order, stages.seed)
        records, size, begun = [], 0, perf_counter()
        while (record := running.next(workspace, seed)) is not _END:
            index = running.count - 1
            if index >= order.start and (self.by_lane or index % self.lanes in order.wanted):
                records.append((index, copied(record)))  # A generator may yield one dict again and again.
                size += size_of(record)
                if len(records) >= _LARGEST_PULL or size >= _PULL_BYTES or perf_counter() - begun >= _PULL_SECONDS:
                    saved = running.saved()
                    self.live.put(order.token, running)
                    return _Pulled(records, running.count, saved, False, perf_counter() - begun)
        return _Pulled(records, running.count, None, True, perf_counter() - begun)

    def locate(self, number: int, epoch: int) -> str:
        nth, lane = divmod(number, self.lanes)
        return f"record {nth} of lane {lane} of the stream" if self.by_lane else f"record {number} of the stream"

    def locate_in(self, order: _Pull, place: int, stages: Stages) -> str:
        return f"{self.locate(self.number(order.start, order.lane), order.lap)}, or one soon after"

    def number(self, index: int, lane: int | None) -> int:
        return index if lane is None else index * self.lanes + lane

    def __str__(self) -> str:
        return "stream(by lane)" if self.by_lane else "stream(dealt)"

    def _dealer_for(self, lane: Lane, first: int) -> _Dealer:
        """One iterator serves all of a rank's lanes, also those that come to a pass later than others."""
        opened: dict[int, set[int]]
        dealers: dict[int, _Dealer]
        ever, opened, dealers = lane.crew.notes.setdefault(self, (set(), {}, {}))
        dealer: _Dealer | None = dealers.get(lane.lap)
        if dealer is None or not dealer.can_serve(lane.number, first):
            dealer = dealers[lane.lap] = _Dealer(self, lane, set() if lane.lap in opened else ever)
        ever.add(lane.number)
        opened.setdefault(lane.lap, set())
        for lap in list(dealers)[:-_KEPT_LAPS]:
            del dealers[lap], opened[lap]
        return dealer

    def _items(self, lane: Lane, dealer: _Dealer, queue: deque[Any], taken: int) -> Iterator[Item]:
        stage = lane.crew.number(self)
        while queue or dealer.deal():
            while queue:
                index, record, saved = queue.popleft()
                if (nth := index if self.by_lane else index // self.lanes) >= taken:
                    yield record, (nth + 1, saved), (stage, nth * self.lanes + lane.number, lane.lap)


class _Dealer:
    """Pulls from one iterator, a chunk ahead, into a queue for each of its lanes."""

    def __init__(self, stage: Generated, lane: Lane, expected: Iterable[int] = ()) -> None:
        self._stage = stage
        self._crew: Crew = lane.crew
        self._queues: dict[int, deque[Any]] = {number: deque() for number in expected}
        self._unclaimed = set(self._queues)
        self._order = _Pull(os.urandom(8), lane.number if stage.by_lane else None, lane.lap, -1, None, frozenset())
        self._first = -1
        self._finish: Callable[[], _Pulled] | None = None
        self._has_begun = False

    def can_serve(self, lane: int, first: int) -> bool:
        return (
            lane in self._unclaimed and first >= self._first
            if self._has_begun
            else lane not in self._queues.keys() - self._unclaimed
        )

    def join(self, lane: int, first: int, saved: Saved) -> deque[Any]:
        if not self._has_begun:
            first = 0 if self._unclaimed else first
            earliest = min([self._order.saved, saved], key=lambda at: at[0] if at else 0) if self._first >= 0 else saved
            self._first = first if self._first < 0 else min(self._first, first)
            self._order = self._order._replace(start=self._first, saved=None if self._unclaimed else earliest)
        self._unclaimed.discard(lane)
        queue = self._queues.setdefault(lane, deque())
        if self._stage.by_lane:
            self._submit()
        return queue

    def deal(self) -> bool:
        """False once there is no more."""
        if not self._has_begun:
            self._submit()
        if self._finish is None:
            return False
        pulled, saved, self._finish = self._finish(), self._order.saved, None
        self._crew.seconds["stream"] += pulled.seconds  # type: ignore[assignment]
        for index, record in pulled.records:
            lane = index % self._stage.lanes if self._order.lane is None else self._order.lane
            self._queues[lane].append((index, record, saved))
        if not pulled.has_ended:
            self._order = self._order._replace(start=pulled.stop, saved=pulled.saved)
            self._submit()
        return True

    def _submit(self) -> None:
        self._has_begun, order = True, self._order._replace(wanted=frozenset(self._queues))
        self._finish = self._crew.submit(self._stage, order, affinity=order.lane or 0)


class _Running:
    """An iterator in a worker. The global generators are seeded for each record, so a replay gives the same."""

    def __init__(self, stage: Generated, order: _Pull, seed: int) -> None:
        self._stage, self._order, self._seed = stage, order, seed
        self.count = 0
        self._iterator: Iterator[Any] | None = None
        self._stateful: Any = None
        self._keys: tuple[int, list[int]] = (-1, [])

    def next(self, workspace: Workspace, seed: Callable[[int], None]) -> Any:
        workspace.mark()
        try:
            if self._iterator is None:
                seed(self._key(-1))
                self._iterator = self._start()
            seed(self._key(self.count))
            record = next(self._iterator, _END)
        except Exception as error:
            blame(error, self._stage.locate(self._stage.number(self.count, self._order.lane), 0))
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
        order, saved = self._order, self._order.saved
        iterable = self._stage.factory() if order.lane is None else self._stage.factory(order.lane, self._stage.lanes)
        if not isinstance(iterable, Iterable):
            raise TypeError(f"A stream's function must yield records, and this returned a {type(iterable).__name__}.")
        if _is_stateful(iterable) or hasattr(iterable, "set_epoch"):
            iterable = copy.deepcopy(iterable)  # The function may hand one object to every lane.
        if hasattr(iterable, "set_epoch"):
            iterable.set_epoch(order.lap % (1 << 31))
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
            laps = np.full_like(ids, self._order.lap)
            self._keys = block, record_keys(self._seed, f"stream/{self._order.lane}", laps, ids).tolist()
        return self._keys[1][within]


class _Live:
    """The iterators that one process has going. A copy starts with none."""

    def __init__(self) -> None:
        self._running: dict[bytes, _Running] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Live, ()

    def take(self, token: bytes) -> _Running | None:
        with self._lock:
            return self._running.pop(token, None)

    def put(self, token: bytes, running: _Running) -> None:
        with self._lock:
            self._running[token] = running
            for old in list(self._running)[: -4 * running._stage.lanes]:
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
