"""What Lightning's loops iterate over in place of a loader."""

from collections.abc import Iterator
from math import inf
from typing import Any, TypedDict

from feedline._arguments import whole_number
from feedline._errors import StateError
from feedline._loader.explanation import Explanation
from feedline._loader.loader import runner_of
from feedline._loader.runner import Accumulation
from feedline._loader.skipping import skip_under_trainer
from feedline._loader.stats import Stats
from feedline._log import warn
from feedline.torch._lightning import private
from feedline.torch._loader import Loader

_SETTING = "accumulate_grad_batches"
_RELOADS = "reload_dataloaders_every_n_epochs would start the data again from Lightning's count of epochs"


class Saved(TypedDict):
    """A loader's state, and what Lightning's counters meant when it was saved."""

    state: dict[str, Any]
    epoch: int
    """The epoch of the last batch that was trained on."""
    is_midway: bool
    trainer_epoch: int
    accumulate: int
    steps: int | None


class Evaluation:
    """An evaluation loader. Each loop starts epoch 0 again, whatever a sanity check or a limit left unread."""

    def __init__(self, loader: Loader) -> None:
        self.loader = loader

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Any]:
        self.loader.set_epoch(0)
        return iter(self.loader)


class Training:
    """A training loader. Each loop gives the next epoch, even if the last was cut short, or the rest of a saved one.

    It counts epochs itself: Lightning's counters run ahead when `max_steps` stopped the run that saved them.
    """

    def __init__(self, loader: Loader, trainer: Any, saved: list[Saved]) -> None:
        self.loader = loader
        self._trainer = trainer
        self._saved = saved
        self._epoch: int | None = None
        self._skip_first = 0
        self._accumulate: int = trainer.accumulate_grad_batches
        if trainer.lightning_module.automatic_optimization:
            runner_of(loader).bind(accumulation=Accumulation(self._accumulate, _SETTING))

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Any]:
        if self._steps is None:
            private.stop_looking_ahead(self._trainer)
        return self._batches()

    def skip(self, steps: int) -> None:
        """For callbacks, as `trainer.train_dataloader.skip`: moves the data on, but not Lightning's count."""
        if self._trainer.reload_dataloaders_every_n_epochs:
            raise RuntimeError(f"skip() cannot last: {_RELOADS}.\nLeave that setting at 0.")
        if self._is_in_loop:
            skip_under_trainer(runner_of(self.loader), steps)
        else:  # Only the next loop's first batch settles where it starts.
            self._skip_first += whole_number("steps", steps, least=0)

    def explain(self, step: int, epoch: int | None = None) -> Explanation:
        return self.loader.explain(step, epoch)

    def stats(self) -> Stats:
        return self.loader.stats()

    def save(self) -> Saved | None:
        if self._epoch is None:
            return None
        return Saved(
            state=self.loader.gather_state(),
            epoch=self._epoch,
            is_midway=self.loader.epoch == self._epoch and not self._is_spent,
            trainer_epoch=self._trainer.current_epoch,
            accumulate=self._accumulate,
            steps=self._steps,
        )

    def state_dict(self) -> dict[str, Any]:
        """With `load_state_dict`, this tells Lightning that the loader resumes. The callback holds the state."""
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        pass

    @property
    def _steps(self) -> int | None:
        return runner_of(self.loader).outline().steps_per_epoch

    @property
    def _is_in_loop(self) -> bool:
        return self._epoch is not None and private.batches_done(self._trainer) > 0

    @property
    def _is_spent(self) -> bool:
        """Whether Lightning has had all the batches that it wants of this epoch."""
        return bool(private.batches_done(self._trainer) >= self._trainer.num_training_batches)

    def _batches(self) -> Iterator[Any]:
        """One loop's batches. It is a generator, since Lightning calls `iter` before it knows where it resumes."""
        trainer = self._trainer
        self._check()
        if self._saved:
            self._epoch = self._resume(self._saved.pop(0))
        elif self._epoch is None:
            self._epoch = self._start()
        elif not self._is_spent:
            self._epoch += 1
        if self._is_spent:  # A resume under `max_steps` enters a finished epoch once more.
            return
        self.loader.set_epoch(self._epoch)
        if steps := self._skip_first:
            self._skip_first = 0
            skip_under_trainer(runner_of(self.loader), steps)
        for batch in self.loader:
            if trainer.num_training_batches == inf and self.loader.epoch != self._epoch:
                private.mark_last_batch(trainer)
            yield batch

    def _start(self) -> int:
        if private.batches_done(self._trainer) and not self._is_spent:
            warn("The checkpoint holds no feedline position, so its epoch is read from the top.")
        return int(self._trainer.current_epoch)

    def _resume(self, saved: Saved) -> int:
        """Loads the state, and returns the epoch that this loop belongs to."""
        is_entered = private.batches_done(self._trainer) > 0
        try:
            self.loader.load_state_dict(saved["state"])
        except StateError as error:
            if is_entered and not self._is_spent:
                raise
            difference = str(error).partition("\n")[0]
            warn(f"{difference} The next epoch starts afresh on this data.")
        else:
            if saved["steps"] != self._steps and runner_of(self.loader).steps is not None:
                return self._enter_longer_epoch()
        if self._is_spent:
            return saved["epoch"]
        # After the last batch of a loader with no length, Lightning moves on and keeps its count of batches.
        has_moved_on = self.loader.epoch > saved["epoch"] and self._trainer.current_epoch > saved["trainer_epoch"]
        if has_moved_on or not is_entered:
            if saved["is_midway"]:
                warn(
                    f"Epoch {saved['epoch']} was stopped early, and Lightning counts it as done, so the rest of it is "
                    "left out. To train on that, resume from a checkpoint saved by every_n_train_steps."
                )
            return saved["epoch"] + 1
        if saved["steps"] != self._steps:
            raise StateError(
                f"This checkpoint was saved inside an epoch of {saved['steps']} steps, and on these ranks one has "
                f"{self._steps}, which Lightning would cut at the wrong batch.\n"
                "Resume on as many ranks as before, or from a checkpoint saved at an epoch's end."
            )
        return saved["epoch"]

    def _enter_longer_epoch(self) -> int:
        """After `steps=` has grown, the loader has numbered its epochs anew, and Lightning's count must follow."""
        if self._trainer.reload_dataloaders_every_n_epochs:
            raise StateError(f"steps= has grown, and {_RELOADS}.\nKeep steps=, and train for more epochs.")
        state = self.loader.state_dict()
        done = 0 if state["finished"] else state["step"] * self.loader.accumulate + state["micro"]
        private.set_batches_done(self._trainer, done)
        return self.loader.epoch

    def _check(self) -> None:
        trainer = self._trainer
        if trainer.accumulate_grad_batches != self._accumulate:
            raise ValueError(
                f"{_SETTING} changed from {self._accumulate} to {trainer.accumulate_grad_batches}, and the loader's "
                "steps cannot follow.\nKeep it fixed: batch(size) sets the size of a step."
            )
        if trainer.num_training_batches == inf and len(private.train_loaders(trainer)) > 1:
            raise ValueError(
                "Training loaders that are combined need lengths, and one of these has none.\n"
                "Pass steps= to it, or join the datasets with feedline.mix()."
            )
