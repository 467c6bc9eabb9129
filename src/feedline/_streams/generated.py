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

from feedline._ops.blame import blame
from feedline._ops.global_generators import borrowed
from feedline._plan.keys import record_keys
from feedline._records import cells
from feedline._records.values import copied, size_of
from feedline._streams.crew import Stages, Working
from feedline._streams.stage import Cursor, Item, Lane
from feedline._workers.workspace import Workspace

_PULL_SECONDS, _PULL_BYTES, _LARGEST_PULL = 0.02, 1 << 20, 1024
_KEPT_LAPS = 3
_FREELY_HELD, _MOST_HELD, _RECORD_OVERHEAD = 128 << 20, 2 << 30, 256  # Bytes in one dealer's queues.
_LONGEST_LAG = 1 << 14  # Records. Lanes fill their pools one after another, which is no reason to part them.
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
    nbytes: int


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
        seat = _Seat(lane.number, first, saved and tuple(saved))
        if self.by_lane:
            _Dealer(self, lane, [seat]).begin()
        else:
            seat = self._seated(lane, seat, is_at_start=not taken)
        return self._items(lane, seat)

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
                    return _Pulled(records, running.count, saved, False, perf_counter() - begun, size)
        return _Pulled(records, running.count, None, True, perf_counter() - begun, size)

    def locate(self, number: int, epoch: int) -> str:
        nth, lane = divmod(number, self.lanes)
        return f"record {nth} of lane {lane} of the stream" if self.by_lane else f"record {number} of the stream"

    def locate_in(self, order: _Pull, place: int, stages: Stages) -> str:
        return f"{self.locate(self.number(order.start, order.lane), order.lap)}, or one soon after"

    def number(self, index: int, lane: int | None) -> int:
        return index if lane is None else index * self.lanes + lane

    def __str__(self) -> str:
        return "stream(by lane)" if self.by_lane else "stream(dealt)"

    def _seated(self, lane: Lane, seat: _Seat, is_at_start: bool) -> _Seat:
        """Lanes that open together share an iterator. So do those that come to a later pass one by one."""
        laps: dict[int, _Lap] = lane.crew.notes.setdefault(self, {})
        is_late = any(other.dealer.has_begun for other in laps.values())
        if lane.lap not in laps:
            laps[lane.lap] = _Lap(_Dealer(self, lane), set(), {})
        lap = laps[lane.lap]
        for old in list(laps)[:-_KEPT_LAPS]:
            del laps[old]
        lap.opened.add(lane.number)
        if is_at_start and lane.number in lap.spare:
            seat = lap.spare.pop(lane.number)
            seat.is_spare = False
            return seat
        if lap.dealer.has_begun or lane.number in lap.dealer.seats:
            lap.dealer = _Dealer(self, lane)
        lap.dealer.add(seat)
        if is_at_start and is_late:
            for number in set(range(self.lanes)) - lap.opened - lap.spare.keys():
                lap.spare[number] = _Seat(number, number, None, is_spare=True)
                lap.dealer.add(lap.spare[number])
        return seat

    def _items(self, lane: Lane, seat: _Seat) -> Iterator[Item]:
        stage = lane.crew.number(self)
        while seat.queue or seat.dealer.deal(seat):
            while seat.queue:
                index, record, seat.saved = seat.queue.popleft()
                seat.first, nth = index + 1, index if self.by_lane else index // self.lanes
                yield record, (nth + 1, seat.saved), (stage, nth * self.lanes + lane.number, lane.lap)


@dataclass(eq=False)
class _Seat:
    """One lane's place at a dealer: it is owed its records from index `first` on, and `saved` lies before those."""

    lane: int
    first: int
    saved: Saved
    is_spare: bool = False
    """Kept for a lane that has not opened, and may never."""
    queue: deque[tuple[int, Any, Saved]] = field(default_factory=deque)
    dealer: _Dealer = field(init=False)


@dataclass
class _Lap:
    dealer: _Dealer
    """The latest, which takes more lanes until it begins."""
    opened: set[int]
    spare: dict[int, _Seat]


class _Dealer:
    """Pulls from one iterator, a chunk ahead, into the queues of its seats.

    Seats that fall far behind move to a dealer of their own, which reads their records again when they want them.
    """

    def __init__(self, stage: Generated, lane: Lane, seats: Iterable[_Seat] = ()) -> None:
        self._stage, self._lane = stage, lane
        self.seats: dict[int, _Seat] = {}
        self._order: _Pull | None = None
        self._finish: Callable[[], _Pulled] | None = None
        self._successor: _Dealer | None = None
        for seat in seats:
            self.add(seat)

    @property
    def has_begun(self) -> bool:
        return self._order is not None

    def add(self, seat: _Seat) -> None:
        seat.queue.clear()
        self.seats[seat.lane], seat.dealer = seat, self

    def begin(self) -> None:
        seats, lane = self.seats.values(), self._lane.number if self._stage.by_lane else None
        earliest = min((seat.saved for seat in seats), key=lambda saved: saved[0] if saved else 0)
        self._submit(_Pull(os.urandom(8), lane, self._lane.lap, min(s.first for s in seats), earliest, frozenset()))

    def deal(self, asking: _Seat) -> bool:
        """False once there is no more."""
        if not self.has_begun:
            self.begin()
        if self._order is None or self._finish is None:
            return False
        pulled, order, self._finish = self._finish(), self._order, None
        self._lane.crew.seconds["stream"] += pulled.seconds  # type: ignore[assignment]
        for index, record in pulled.records:
            seat = self.seats[index % self._stage.lanes if order.lane is None else order.lane]
            if index >= seat.first:
                seat.queue.append((index, record, order.saved))
        if not pulled.has_ended:
            self._shed(asking, pulled.nbytes // len(pulled.records) + _RECORD_OVERHEAD)
            self._submit(order._replace(start=pulled.stop, saved=pulled.saved))
        return True

    def _shed(self, asking: _Seat, record_size: int) -> None:
        seats = [seat for seat in self.seats.values() if seat is not asking]
        if (held := sum(len(seat.queue) for seat in seats) * record_size) <= _FREELY_HELD:
            return
        longest = max(len(seat.queue) for seat in seats)
        # With the furthest go those that would soon follow, so that they share an iterator.
        lag = longest // 2 if longest > _LONGEST_LAG or held > _MOST_HELD else longest
        for seat in seats:
            if seat.is_spare or len(seat.queue) > lag:
                if self._successor is None or self._successor.has_begun:
                    self._successor = _Dealer(self._stage, self._lane)
                self._successor.add(self.seats.pop(seat.lane))

    def _submit(self, order: _Pull) -> None:
        self._order = order._replace(wanted=frozenset(self.seats))
        self._finish = self._lane.crew.submit(self._stage, self._order, affinity=order.lane or 0)


class _Running:
    """An iterator in a worker. The global generators are seeded for each record, so a replay gives the same."""

    def __init__(self, stage: Generated, order: _Pull, seed: int) -> None:
        self._stage, self._order, self._seed = stage, order, seed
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
