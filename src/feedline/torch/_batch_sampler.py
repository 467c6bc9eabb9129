"""The little of a `DataLoader`'s batch sampler that frameworks look for on any loader."""

from dataclasses import dataclass

from feedline._loader.loader import Loader, runner_of


@dataclass(frozen=True)
class BatchSampler:
    sampler: Loader
    """Lightning calls `set_epoch` on this, and never on the loader itself."""

    @property
    def batch_size(self) -> int:
        """The records in a usual micro-batch. DeepSpeed reports throughput by it."""
        steps = runner_of(self.sampler).schedule().steps
        return max(1, steps.usual_size // steps.parts)
