"""Delivering batches as tensors, on the host or on a device."""

import threading
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import torch

from feedline._engine.feed import Feed, FeedWrapper, ReadAhead, Wait
from feedline._ops.context import Result
from feedline._plan.schedule import Position, Schedule
from feedline._workers.buffers import BufferPool
from feedline._workers.pool import Job
from feedline._workers.threads import Threads
from feedline.torch._tensors import map_tensors

POLL_SECONDS = 0.25


class OnHost(FeedWrapper):
    def take(self, position: Position) -> Result:
        result = self.inner.take(position)
        return Result(map_tensors(result.value), *result[1:])


class OnDevice(FeedWrapper):
    """Copies the host's batches to a device: on a thread of its own and a side CUDA stream, `depth` batches ahead.

    With a depth of 0 it works in the caller. `finish` always runs there, on the caller's stream.
    """

    def __init__(
        self,
        inner: Feed,
        schedule: Schedule,
        device: torch.device,
        depth: int,
        finish: Callable[[Any], Any] | None = None,
    ) -> None:
        super().__init__(inner)
        self.schedule, self.device, self._finish = schedule, device, finish
        self._stream = _side_stream(device) if device.type == "cuda" else None
        self._thread = Threads(lambda work, _: work(), 1, BufferPool()) if depth else None
        self._ahead = ReadAhead(schedule, depth)
        self._inner_lock = threading.RLock()

    def take(self, position: Position) -> Result:
        result = self._ahead.take(position, self._start_from)
        batch = map_tensors(result.value, self._claim, self._move)
        return result._replace(value=self._finish(batch) if self._finish else batch)

    def other_shards(self, position: Position) -> Iterator[Result]:
        with self._inner_lock:
            yield from self.inner.other_shards(position)

    def close(self) -> None:
        self._ahead.discard()
        super().close()  # First, because the thread may be waiting for it.
        if self._thread is not None:
            self._thread.close()

    def transfer(self, position: Position, result: Result) -> Result:
        """Starts the copy. A subclass may do more on the device."""
        return result._replace(value=map_tensors(result.value, self._copy, movable=map_tensors))

    def wait(self, position: Position, job: Job) -> Result:
        while not job.wait(POLL_SECONDS):  # The host's feed has the deadline.
            pass
        return job.result()  # type: ignore[no-any-return]

    def start(self, position: Position, host_batch: Wait) -> Wait:
        work = partial(self._transfer_whole, position, host_batch)
        return work if self._thread is None else partial(self.wait, position, self._thread.submit(work))

    def _start_from(self, position: Position) -> Iterator[Wait]:
        return (self.start(at, partial(self.inner.take, at)) for at in self.schedule.positions(position))

    def _transfer_whole(self, position: Position, host_batch: Wait) -> Result:
        with self._inner_lock:
            result = host_batch()
        if self._stream is None:
            return self.transfer(position, result)
        with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            copied = self.transfer(position, result)
            # The host's batch must outlive the copy, or its buffer would go back to the pool and be overwritten.
            self._stream.synchronize()
        return copied

    def _copy(self, tensor: torch.Tensor) -> torch.Tensor:
        if self._stream is None or not tensor.is_cpu:
            return tensor.to(self.device)
        return tensor.pin_memory().to(self.device, non_blocking=True)

    def _claim(self, tensor: torch.Tensor) -> torch.Tensor:
        """Keeps the side stream from reusing the tensor's memory while the caller's stream still reads it."""
        if self._stream is not None:
            tensor.record_stream(torch.cuda.current_stream(tensor.device))
        return tensor

    def _move(self, value: Any) -> Any:
        """Runs on the caller's stream, since the tensors inside the object cannot be found and claimed."""
        moved = value.to(self.device)
        return value if moved is None else moved


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all loops, since torch caches freed memory for each stream, and gives out the same 32 streams in turn.

    A new one for each evaluation would leave its batches' memory reserved, and in time be NCCL's or the user's.
    """
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]


def pinned_buffers(device: torch.device) -> BufferPool:
    """Memory that the device can copy from without the CPU."""

    def pinned(size: int) -> Any:
        with torch.cuda.device(device):  # A new thread's device is 0, where pinning would open a second context.
            return torch.empty(size, dtype=torch.uint8, pin_memory=True).numpy()

    return BufferPool(pinned) if device.type == "cuda" else BufferPool()
