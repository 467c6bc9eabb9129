"""Delivering batches as tensors, on the host or on a device."""

from collections.abc import Callable
from typing import Any

import torch

from feedline._engine.feed import Feed
from feedline._ops.context import Made
from feedline._plan.schedule import Position, Task
from feedline._workers.buffers import BufferPool
from feedline._workers.pool import Job
from feedline._workers.workspace import Workspace
from feedline.torch._tensors import map_tensors


class OnHost(Feed):
    def __init__(self, arrays: Feed) -> None:
        self._arrays = arrays

    def take(self, position: Position) -> Made:
        made = self._arrays.take(position)
        return Made(map_tensors(made.batch), *made[1:])

    def close(self) -> None:
        self._arrays.close()


def buffers_for(device: torch.device) -> BufferPool:
    """Memory that the device can copy from without the CPU."""
    if device.type != "cuda":
        return BufferPool()
    device = _with_index(device)

    def pinned(size: int) -> Any:
        with torch.cuda.device(device):  # A new thread's device is 0, where pinning would open a second context.
            return torch.empty(size, dtype=torch.uint8, pin_memory=True).numpy()

    return BufferPool(pinned)


class Upload:
    """Takes a task's batch from the host's feed and copies it to the device. It returns when the copy is whole."""

    def __init__(self, host: Feed, device: torch.device) -> None:
        self.host = host
        self.device = _with_index(device)
        self._stream = torch.cuda.Stream(self.device) if device.type == "cuda" else None  # type: ignore[no-untyped-call]

    def __call__(self, task: Task, workspace: Workspace) -> Made:
        made = self.host.take(task.position)
        return made._replace(batch=self._copy(made.batch))

    @staticmethod
    def finish(task: Task, job: Job) -> Any:
        """Needs no deadline of its own, since the host's feed has one."""
        while not job.wait(1.0):
            pass
        return job.result()

    def _copy(self, batch: Any) -> Any:
        if self._stream is None:
            return map_tensors(batch, lambda tensor: tensor.to(self.device))
        with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            copied = map_tensors(batch, lambda tensor: tensor.pin_memory().to(self.device, non_blocking=True))
            # `batch` must outlive the copy, or its buffer would go back to the pool and be overwritten.
            self._stream.synchronize()
        return copied


class OnDevice(Feed):
    def __init__(self, uploaded: Feed, upload: Upload, finish: Callable[[Any], Any]) -> None:
        self._uploaded = uploaded
        self._upload = upload
        self._finish = finish

    def take(self, position: Position) -> Made:
        made = self._uploaded.take(position)
        batch = map_tensors(made.batch, claim) if self._upload.device.type == "cuda" else made.batch
        return made._replace(batch=self._finish(batch))

    def close(self) -> None:
        self._upload.host.close()  # First, because the uploading thread may be waiting for it.
        self._uploaded.close()


def claim(tensor: torch.Tensor) -> torch.Tensor:
    """Keeps the side stream from reusing the tensor's memory while the caller's stream still reads it."""
    tensor.record_stream(torch.cuda.current_stream(tensor.device))
    return tensor


def _with_index(device: torch.device) -> torch.device:
    if device.type == "cuda" and device.index is None:
        return torch.device("cuda", torch.cuda.current_device())
    return device
