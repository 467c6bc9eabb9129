"""An existing DALI iterator, with its own reader, as a plain sized iterable."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch
from nvidia.dali.plugin.pytorch import DALIGenericIterator, LastBatchPolicy

from feedline._loader.shard import find_shard
from feedline._log import warn
from feedline.torch._foreign import ForeignBatches


class Batches(ForeignBatches):
    """Yields one dict a batch from a `DALIGenericIterator`, for Trainer, Lightning or a loop. It needs no `reset()`.

    Each loop is one epoch of the reader, from its start and without the copies that pad it. DALI cannot rewind, so
    after a loop that ended early, the next first reads through the rest. The reader decides order and sharding.
    """

    def __init__(self, iterator: DALIGenericIterator) -> None:
        if not isinstance(iterator, DALIGenericIterator):
            raise TypeError(
                f"Batches takes a DALIGenericIterator, not a {type(iterator).__name__}.\n"
                "Make one from your pipeline, or give feedline's data to feedline.dali.Loader."
            )
        self._iterator = iterator
        self._reader = _Reader(iterator)
        self._started = False

    def __len__(self) -> int:
        return len(self._iterator)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        self._begin()
        size, records = self._iterator.batch_size, self._reader.records_in_shard()
        filler: dict[str, Any] = {}
        for start in range(0, len(self) * size, size):
            (outputs,) = next(self._iterator)
            rows = min(size, records - start)
            batch = {name: _plain(name, values[:rows]) for name, values in outputs.items()}
            if self._reader.may_run_dry:  # A rank with no record left must still take the step.
                batch = (batch if rows else filler) | {"valid": torch.full((max(rows, 1),), rows > 0)}
                filler = {name: values[:1] for name, values in batch.items()}
            yield batch

    def _begin(self) -> None:
        if self._started:
            with suppress(StopIteration):
                while True:
                    next(self._iterator)
        elif self._reader.shards == 1 < find_shard().count:
            warn("The DALI reader is not sharded, so every rank gets every record.\nGive it shard_id and num_shards.")
        self._started = True
        iter(self._iterator)  # Resets it, unless `auto_reset` has.


class _Reader:
    """What a DALI iterator knows of its reader. All uses of the iterator's private names are here."""

    def __init__(self, iterator: Any) -> None:
        if len(iterator._pipes) != 1 or not iterator._reader_name:
            raise ValueError(
                "Batches needs an iterator over one pipeline, and the size of its reader's epoch.\n"
                'Give each rank its own pipeline, the reader name="reader", and the iterator reader_name="reader".'
            )
        self._iterator = iterator
        self.shards: int = iterator._shards_num
        size, records, pads = iterator.batch_size, iterator._size_no_pad, iterator._last_batch_padded
        drops = iterator._last_batch_policy == LastBatchPolicy.DROP
        fewest, most = records // self.shards, math.ceil(records / self.shards)
        self.may_run_dry = math.ceil(fewest / size) < math.ceil(most / size) and not drops
        """Whether some shard's last batch is all padding."""
        if not (pads or drops or records % (size * self.shards) == 0):
            raise ValueError(
                f"The reader's {records} records do not fill its batches, so it takes more from the next shard or "
                "epoch, and some are repeated or lost.\nGive the reader pad_last_batch=True: the copies are taken out."
            )
        if pads and drops and fewest % size == 0 and fewest < most:
            raise ValueError(
                f"With shards of {fewest} and {most} records, LastBatchPolicy.DROP leaves a batch of padding for the "
                "next epoch.\nUse LastBatchPolicy.PARTIAL, or leave pad_last_batch out."
            )

    def records_in_shard(self) -> int:
        """The size of this epoch's shard. A reader moves on to the next shard after each epoch."""
        return int(self._iterator._shard_sizes_per_gpu_initial[self._iterator._shards_id[0]])


def _plain(name: str, values: torch.Tensor) -> torch.Tensor:
    """Makes labels a vector of int64. DALI's readers give a column of int32, which torch's losses refuse."""
    if name in ("label", "labels") and values.dtype == torch.int32:
        return values.long().squeeze(1) if values.ndim == 2 else values.long()
    return values
