"""The loader whose batches DALI finishes."""

from functools import partial
from typing import Any

import torch

from feedline._engine.feed import Feed
from feedline._pipeline.dataset import Dataset
from feedline._plan.schedule import Schedule
from feedline._ranks import local_rank
from feedline._workers.buffers import BufferPool
from feedline._workers.choice import worker_count
from feedline.dali._decode import DecodeGraph, split_at_decode
from feedline.dali._feed import Division, ThroughDali
from feedline.dali._graph import Hardware
from feedline.dali._users_graph import Definition, UsersGraph, require_definition
from feedline.torch import _loader


class Loader(_loader.Loader):
    """`feedline.torch.Loader` with DALI doing the decoding, and all of its arguments.

    Args:
        pipeline: By default the data's `Decode` becomes DALI operators, with the same crops and flips. Or a function
            whose parameters name fields, which it gets as `external_source` nodes, and which returns a dict of nodes
            to put in the batch. A parameter `device` gets "mixed" or "cpu", for a decoder.
        device: Where to decode and deliver. By default this rank's GPU if there is one, else the CPU.
        workers: Also the number of DALI's threads.
    """

    def __init__(
        self,
        data: Dataset,
        pipeline: Definition | None = None,
        *,
        device: torch.device | str | int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(data, device=device, **options)
        if pipeline is not None:
            require_definition(pipeline)
        self._pipeline = pipeline
        self._has_device = device is not None
        self._division()  # Refuses now what the first batch would.

    def _deliver_to(self, device: torch.device) -> None:
        if not self._has_device:
            self._device, self._has_device = device, True
            self.close()

    def _tensors(self, schedule: Schedule) -> Feed:
        division, staffing = self._division(), self._staffing
        hardware = Hardware(self._own_device(), max(1, worker_count(staffing.workers, None)))
        host = staffing.feed(schedule, division.maker, BufferPool(), self._tally)
        return ThroughDali(schedule, host, division, hardware, staffing.timeout)

    def _division(self) -> Division:
        if not isinstance(self._data, Dataset):
            raise TypeError(
                "DALI decodes a dataset's planned batches, and this is a stream.\nUse feedline.torch.Loader."
            )
        maker = self._data._batch_maker()
        if self._pipeline is not None:
            return Division(maker, partial(UsersGraph, self._pipeline), may_skip=maker.reader.skip_limit > 0)
        maker, decode, is_guarded = split_at_decode(maker)
        return Division(maker, partial(DecodeGraph, decode), is_guarded)

    def _own_device(self) -> torch.device:
        """Looked up at first use, since a framework may start its ranks after the loader is made."""
        device = self._device if self._has_device else torch.device("cuda" if torch.cuda.is_available() else "cpu")
        if device.type != "cuda" or device.index is not None:
            return device
        # A current device of 0 may only mean that nobody has set one, which would put every rank on one GPU.
        return torch.device("cuda", torch.cuda.current_device() or local_rank() % torch.cuda.device_count())
