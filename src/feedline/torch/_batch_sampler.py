"""The little of a `DataLoader`'s batch sampler that frameworks look for on any loader."""

from dataclasses import dataclass

from feedline._loader.loader import Loader


@dataclass(frozen=True)
class BatchSampler:
    sampler: Loader
    """Lightning calls `set_epoch` on this, and never on the loader itself."""

    @property
    def batch_size(self) -> int:
        """Records in a usual micro-batch, or 1 where only reading would tell. DeepSpeed reports throughput by it."""
        loader = self.sampler
        return max(1, (loader._records_per_step or 0) // (loader.shard.count * loader.accumulate))
