"""Every use of Lightning's private names."""

from typing import Any


def train_loaders(trainer: Any) -> list[Any]:
    combined = trainer.fit_loop._combined_loader
    return [] if combined is None else list(combined.flattened)


def batches_done(trainer: Any) -> int:
    """The number of batches done in this epoch, including those before a resume."""
    return int(trainer.fit_loop.epoch_loop.batch_progress.current.ready)


def recount(checkpoint: dict[str, Any], before: int, after: int) -> None:
    """Counts the epoch's batches for another accumulation, or Lightning's windows would straddle the steps."""
    counts = checkpoint["loops"]["fit_loop"]["epoch_loop.batch_progress"]["current"]
    steps, rest = divmod(counts["ready"], before)
    shift = steps * after + rest - counts["ready"]
    counts.update({name: count + shift for name, count in counts.items()})


def set_batches_done(trainer: Any, count: int) -> None:
    """Moves Lightning's count of this epoch's batches, before the loop's first, so that it ends with the loader's."""
    counts = trainer.fit_loop.epoch_loop.batch_progress.current
    counts.ready = counts.started = counts.processed = counts.completed = count
    trainer.fit_loop._data_fetcher.fetched = count


def stop_looking_ahead(trainer: Any) -> None:
    """Stops Lightning from reading an unsized loader one batch ahead, since a resume would lose that batch."""
    if trainer.fit_loop._data_fetcher is not None:
        trainer.fit_loop._data_fetcher.prefetch_batches = 0


def mark_last_batch(trainer: Any) -> None:
    """Tells Lightning, in place of its look-ahead, that this batch is the last, so that validation follows it."""
    trainer.fit_loop._data_fetcher.done = True
