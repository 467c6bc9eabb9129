"""The loader whose batches DALI finishes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from feedline._engine.feed import Feed
from feedline._engine.program import Program
from feedline._indexed.program import DatasetProgram
from feedline._ops.skipping import SkipErrors
from feedline._pipeline.dataset import Dataset
from feedline._plan.schedule import Schedule
from feedline._workers.choice import worker_count
from feedline.dali._decode import DecodeGraph, checked_settings
from feedline.dali._feed import ThroughDali
from feedline.dali._graph import Graph, Hardware
from feedline.dali._users_graph import Definition, UsersGraph, require_definition
from feedline.torch import _loader
from feedline.torch._runner import TorchRunner

_DEPTH = 2  # Batches ahead, as in DALI's own queue.


class DaliRunner(TorchRunner):
    pipeline: Definition | None = None

    def default_device(self) -> torch.device:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")

    def delivery(self, schedule: Schedule, device: torch.device) -> tuple[Program, Callable[[Feed], Feed]]:
        (program, graph, may_skip), config = self.divided(), self.config
        hardware, depth = Hardware(device, max(1, worker_count(config.workers, None))), _DEPTH * (config.workers != 0)
        return program, lambda host: ThroughDali(host, schedule, hardware, depth, graph, may_skip, config.timeout)

    def divided(self) -> tuple[Program, Callable[[Hardware], Graph], bool]:
        """The workers' program, DALI's graph, and whether `skip_errors` covers what DALI refuses."""
        if not isinstance(self.program, DatasetProgram):
            raise TypeError(
                "DALI decodes a dataset's planned batches, and this is a stream.\nUse feedline.torch.Loader."
            )
        if self.pipeline is not None:
            return self.program, partial(UsersGraph, self.pipeline), self.program.reader.skip_limit > 0
        if (halves := self.program.split("dali")) is None:
            raise ValueError(
                "DALI has nothing to do: this data has no Decode of its own.\n"
                "Add .map(feedline.vision.Decode(...)) after any mix() or cache(), or pass your graph as pipeline=."
            )
        program, split = halves
        if split.blocker:
            raise ValueError(
                f"{split.blocker.name} comes after Decode, whose pixels DALI makes once the workers are done.\n"
                "Move it before Decode, use feedline.torch.Loader, or pass a graph of DALI's operators as pipeline=."
            )
        graph = partial(DecodeGraph, checked_settings(split.device))
        return program, graph, any(isinstance(each, SkipErrors) for each in split.after)


class Loader(_loader.Loader):
    """`feedline.torch.Loader` with DALI doing the decoding, and all of its arguments.

    Args:
        pipeline: By default the data's `Decode` becomes DALI operators, with the same crops and flips. Or a function
            whose parameters name fields, which it gets as `external_source` nodes, and which returns a dict of nodes
            to put in the batch. A parameter `device` gets "mixed" or "cpu", for a decoder.
        device: Where to decode and deliver. By default this rank's GPU if there is one, else the CPU.
        workers: Also the number of DALI's threads.
    """

    _runner_class = DaliRunner
    _runner: DaliRunner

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
        self._runner.pipeline = pipeline
        self._runner.divided()  # Raises now, not at the first batch, if DALI cannot take this data.
