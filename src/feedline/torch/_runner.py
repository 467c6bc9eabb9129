"""The inside of the loader that yields tensors."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch

from feedline._engine.feed import Feed
from feedline._engine.program import Program, Runtime
from feedline._loader import state
from feedline._loader.runner import Runner
from feedline._plan.schedule import Schedule
from feedline._ranks import Collective
from feedline._torch_group import TorchGroup, with_index
from feedline.torch._device import OnDevice, OnHost, pinned_buffers
from feedline.torch._loss_weight import WeighBy, Weighted
from feedline.torch._normalize import normalizer
from feedline.torch._ranks import require_same_data


class TorchRunner(Runner):
    chosen_device: torch.device | None = None
    weigh_by: WeighBy | None = None
    name: str | None = None
    """What pairs it with the other ranks' loaders. None once their data has been compared."""

    @property
    def device(self) -> torch.device:
        """Looked up at first use, since a framework may start its ranks after the loader is made."""
        device = self.chosen_device or self.frameworks_device or self.default_device()
        if device.index is None and self.frameworks_device and self.frameworks_device.type == device.type:
            device = self.frameworks_device
        return with_index(device)

    @property
    def ranks(self) -> Collective | None:
        ranks = super().ranks
        return replace(ranks, device=self.device) if isinstance(ranks, TorchGroup) else ranks

    def default_device(self) -> torch.device:
        return torch.device("cpu")

    def open(self, schedule: Schedule, runtime: Runtime) -> Feed:
        if self.name is not None:
            facts = state.identity(self.program, self.steps) | state.mix_entry(self.program)
            require_same_data(self.name, facts, self.shard, self.chosen_ranks.members if self.chosen_ranks else None)
            self.name = None
        program, to_device = self.delivery(schedule, device := self.device)
        weigh_by, divisor = self.weigh_by, self.loss_divisor  # The feed must not keep the runner alive.

        def deliver(feed: Feed) -> Feed:
            feed = to_device(feed)
            if weigh_by is None:
                return feed
            return Weighted(feed, schedule, weigh_by, runtime.ranks, divisor, program.is_planned, device)

        return program.open(schedule, runtime._replace(buffers=pinned_buffers(device), deliver=deliver))

    def delivery(self, schedule: Schedule, device: torch.device) -> tuple[Program, Callable[[Feed], Feed]]:
        """The program for the workers, and what takes its batches to the device."""
        if device.type == "cpu":
            return self.program, OnHost
        program, split = self.program.split("tensors") or (self.program, None)
        # A stream's next batch may be slow to come, or not exist, so it is not fetched before it is asked for.
        depth = int(self.config.workers != 0 and program.is_planned)
        on_device = partial(OnDevice, schedule=schedule, device=device, depth=depth)
        if split is None or split.blocker or not split.fields:  # A user's function must see normalised pixels.
            return self.program, on_device
        return program, partial(on_device, finish=normalizer(split.device, split.fields[0]))
