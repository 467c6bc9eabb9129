"""A DALI pipeline as a function of one batch."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from nvidia.dali import fn, pipeline_def
from torch.utils.dlpack import from_dlpack

Inputs = Mapping[str, Any]
"""For each `external_source`, an array or a list of arrays with one entry a record."""

_MACHINES_FAULT = re.compile("out of memory|bad_alloc|can't allocate|cudaError|CUDA (runtime|driver)", re.IGNORECASE)


class Rejected(Exception):
    """DALI fails on the record at this index in the batch, even alone."""

    def __init__(self, index: int, why: str) -> None:
        super().__init__(index, why)
        self.index, self.why = index, why


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    threads: int

    @property
    def gpu(self) -> int | None:
        return self.device.index if self.device.type == "cuda" else None

    @property
    def decoder(self) -> str:
        return "cpu" if self.gpu is None else "mixed"


class Graph(ABC):
    """A DALI pipeline for one thread. It holds no batch between calls, so there is nothing to reset or checkpoint."""

    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        self._pipeline: Any = None
        self._names: list[str] = []

    @abstractmethod
    def __call__(self, batch: Any, seed: int) -> Any:
        """The finished batch. Raises `Rejected` for a bad record. `seed` is used only to build a pipeline."""

    @abstractmethod
    def _define(self, sources: dict[str, Any]) -> Mapping[str, Any]:
        """The output nodes by name. An `if` on a node chooses record by record."""

    def _run(self, inputs: Inputs, seed: int) -> dict[str, Any]:
        """The outputs for one batch, by name. Raises `RuntimeError` if DALI fails."""
        rows = len(next(iter(inputs.values())))
        if self._pipeline is None or self._pipeline.max_batch_size < rows:
            self._build(list(inputs), rows + 1, seed)  # A step's cuts differ by one record.
        pipeline, self._pipeline = self._pipeline, None  # A pipeline that has failed cannot run again.
        for name, values in inputs.items():
            pipeline.feed_input(name, values)
        outputs = pipeline.run()
        self._pipeline = pipeline
        return dict(zip(self._names, map(_as_torch, outputs), strict=True))

    def _rejections(self, inputs: Inputs, seed: int) -> Iterator[Rejected]:
        """The records that DALI fails on. DALI does not name them, so this runs each record alone."""
        for index in range(len(next(iter(inputs.values())))):
            try:
                self._run({name: values[index : index + 1] for name, values in inputs.items()}, seed)
            except RuntimeError as error:
                if _MACHINES_FAULT.search(str(error)):
                    raise
                yield Rejected(index, f"DALI fails on it ({_cause(error)})")

    def _build(self, inputs: Sequence[str], rows: int, seed: int) -> None:
        def graph() -> tuple[Any, ...]:
            outputs = self._define({name: fn.external_source(name=name) for name in inputs})
            self._names = list(outputs)
            return tuple(outputs.values())

        hardware = self._hardware
        options = {"batch_size": rows, "num_threads": hardware.threads, "device_id": hardware.gpu, "seed": seed >> 1}
        try:
            pipeline = pipeline_def(graph, enable_conditionals=True, prefetch_queue_depth=1, **options)()
            pipeline.build()
        except RuntimeError as error:  # Raised as another type, so that no record is blamed.
            raise ValueError(f"DALI cannot build the graph: {error}") from error
        self._pipeline = pipeline


def _as_torch(samples: Any) -> torch.Tensor | list[torch.Tensor]:
    """One tensor, or a list if shapes differ. No copy is needed: DALI's dynamic executor gives its outputs away."""
    if len(set(samples.shape())) == 1:
        return from_dlpack(samples.as_tensor())
    return [from_dlpack(sample) for sample in samples]


def _cause(error: RuntimeError) -> str:
    """DALI's message, without the operator's traceback before it and the C++ context after it."""
    lines = str(error).rpartition("encountered:")[2].strip().splitlines() or [""]
    return re.sub(r"^\[.*?\] | sample #0", "", lines[0]).rstrip(".: ")[:200]
