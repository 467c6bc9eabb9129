"""Sending results from a worker. Their arrays stay in the worker's shared buffers, which the caller borrows."""

from __future__ import annotations

import itertools
import math
import os
import signal
from collections import deque
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from feedline._workers.buffers import SMALLEST_POOLED, capacity_for, lend
from feedline._workers.processes.memory import lay_out, map_file, unnamed_file
from feedline._workers.serialization import LoadedFunction, setting_aside
from feedline._workers.workspace import Workspace

_MOST_BUFFERS = 200  # A caller that holds more gets later batches through the socket.
_KEPT_FREE = 6
_SMALLEST_OUT_OF_BAND = 1024

_Piece = tuple[int, slice] | bytearray
"""A span of a numbered buffer, or the bytes themselves."""


class Reply(NamedTuple):
    pieces: list[_Piece]
    """The result's pickle, and then its arrays."""
    new: list[int]
    """Buffers whose descriptors come with this reply."""
    dropped: list[int]


@dataclass
class _Buffer:
    memory: NDArray[np.uint8]
    address: int
    descriptor: int | None
    """None once it has been sent to the caller."""
    users: int = 0


class SharedBuffers(Workspace):
    """A worker's shared buffers. A buffer is reused only when neither process holds a view of it."""

    def __init__(self, beats: memoryview) -> None:
        super().__init__()
        self.beats = beats
        self.released: deque[int] = deque()
        """A buffer's number, each time that one of its users releases it."""
        self._buffers: dict[int, _Buffer] = {}
        self._numbers = itertools.count()
        self._dropped: list[int] = []

    def limit_cpu(self, seconds: float) -> None:
        signal.setitimer(signal.ITIMER_VIRTUAL, seconds)  # Its signal kills, even inside native code.

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        number = None if np.dtype(dtype).hasobject else self._take(size)
        if number is None:
            return np.empty(shape, dtype)
        self._buffers[number].users += 1
        return lend(self._buffers[number].memory, self.released.append, number)[:size].view(dtype).reshape(shape)

    def reply(self, result: Any, loaded: LoadedFunction) -> tuple[Reply, list[int]]:
        """The message for a result, and the descriptors to send with it and then close."""
        views: list[NDArray[np.uint8]] = []
        data = loaded.dumps(result, setting_aside(views, _SMALLEST_OUT_OF_BAND))
        views.insert(0, np.frombuffer(data, np.uint8))
        found = [self._find(view) for view in views]
        copies = iter(self._copy_in([view for view, piece in zip(views, found, strict=True) if piece is None]))
        pieces = [piece or next(copies) for piece in found]
        new = {}
        for number in _numbers_in(pieces):
            buffer = self._buffers[number]
            buffer.users += 1
            if buffer.descriptor is not None:
                new[number], buffer.descriptor = buffer.descriptor, None
        dropped, self._dropped = self._dropped, []
        return Reply(pieces, list(new), dropped), list(new.values())

    def _find(self, view: NDArray[np.uint8]) -> _Piece | None:
        address = view.ctypes.data
        for number, buffer in self._buffers.items():
            if 0 <= (start := address - buffer.address) < len(buffer.memory):
                return number, slice(start, start + view.nbytes)
        return None

    def _copy_in(self, views: list[NDArray[np.uint8]]) -> list[_Piece]:
        spans, size = lay_out(views)
        if (number := self._take(size)) is None:
            return [bytearray(view.data) for view in views]
        for view, span in zip(views, spans, strict=True):
            self._buffers[number].memory[span] = view
        return [(number, span) for span in spans]

    def _take(self, size: int) -> int | None:
        if size < SMALLEST_POOLED:
            return None
        while self.released:
            self._buffers[self.released.pop()].users -= 1
        capacity = capacity_for(size)
        free = [number for number, buffer in self._buffers.items() if not buffer.users]
        chosen = next((n for n in free if capacity <= len(self._buffers[n].memory) <= 2 * capacity), None)
        for number in [number for number in free if number != chosen][:-_KEPT_FREE]:
            self._drop(number)
        if chosen is None and len(self._buffers) < _MOST_BUFFERS:
            chosen, descriptor = next(self._numbers), unnamed_file(capacity)
            memory = map_file(descriptor)
            self._buffers[chosen] = _Buffer(memory, memory.ctypes.data, descriptor)
        return chosen

    def _drop(self, number: int) -> None:
        descriptor = self._buffers.pop(number).descriptor
        if descriptor is None:
            self._dropped.append(number)
        else:
            os.close(descriptor)


class Loans:
    """The caller's side of one worker's buffers. Arrays on loan outlive the worker."""

    def __init__(self) -> None:
        self._memory: dict[int, NDArray[np.uint8]] = {}
        self._returned: deque[int] = deque()

    def open(self, reply: Reply, descriptors: deque[int]) -> list[Any]:
        """The reply's pickle and arrays. A buffer counts as returned once its arrays are garbage."""
        for number in reply.dropped:
            del self._memory[number]
        for number in reply.new:
            self._memory[number] = map_file(descriptors[0])
            os.close(descriptors.popleft())
        loans = {n: lend(self._memory[n], self._returned.append, n) for n in _numbers_in(reply.pieces)}
        return [loans[piece[0]][piece[1]] if isinstance(piece, tuple) else piece for piece in reply.pieces]

    def returned(self) -> list[int]:
        """The buffers returned since the last call."""
        return [self._returned.popleft() for _ in range(len(self._returned))]


def _numbers_in(pieces: list[_Piece]) -> set[int]:
    return {piece[0] for piece in pieces if isinstance(piece, tuple)}
