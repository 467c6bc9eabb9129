"""What Trainer's loops iterate over."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from feedline._errors import StateError
from feedline._loader.explanation import Explanation
from feedline._loader.loader import runner_of
from feedline._loader.skipping import skip_under_trainer
from feedline._loader.stats import Stats
from feedline._log import warn
from feedline._plan.keys import Ids
from feedline._text.model_inputs import Fields
from feedline.hf._inputs import Inputs, real_inputs, warn_if_documents_mix
from feedline.torch import Loader
from feedline.torch._accelerator import Replicas, active
from feedline.torch._foreign import ForeignBatches, records_in

_OR_START_THE_EPOCH = "or set ignore_data_skip=True to start the epoch again."
_WORTH_WORKERS = 3.0  # Seconds of work: about what a process takes to import torch and a collator.


class Batches:
    """One rank's model inputs. It is no `DataLoader`, so Accelerate leaves it unsharded."""

    remainder = -1
    end_of_dataloader = False

    def __init__(self, loader: Loader | ForeignBatches, fields: Fields, replicas: Replicas) -> None:
        self.loader, self.fields, self.replicas = loader, fields, replicas
        self.planned = loader if isinstance(loader, Loader) else None
        self._mixes_labels = self.planned is not None and runner_of(self.planned).program.pairs_records
        self.skipped = 0
        """How many batches the next loop reads and discards, for foreign batches, which cannot seek."""
        self.defers_workers = False
        """Whether the loader runs in the caller only until the work that is left is worth starting processes for."""

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Inputs]:
        start, self.skipped = self.skipped, 0
        epoch = self.planned and self.planned.epoch
        is_checked = False
        with active(self.replicas.accelerator, self):
            for count, batch in enumerate(islice(self.loader, start, None), start + 1):
                self.end_of_dataloader = count == len(self) if self.planned is None else self.planned.epoch != epoch
                inputs = self.inputs_of(batch)
                is_checked = is_checked or warn_if_documents_mix(batch, inputs)
                if self.defers_workers:
                    self._start_workers_if_worth(len(self) - count)
                yield inputs

    def inputs_of(self, batch: Any) -> Inputs:
        """The model's arguments for the batch that the loader has just delivered."""
        if self.planned is None:
            return real_inputs(batch, self.fields, records_in(batch))
        inputs = real_inputs(batch, self.fields, runner_of(self.planned).tally.last_records)
        inputs.is_mixed = self._mixes_labels and getattr(inputs.get("labels"), "ndim", 0) == 2
        return inputs

    def set_epoch(self, epoch: int) -> None:
        if self.planned is not None and self._steps is not None:  # Otherwise Trainer's count starts anew at a resume.
            self.planned.set_epoch(epoch)

    def skip(self, steps: int) -> None:
        """For callbacks, which get this object as `train_dataloader`: moves the data on, but not Trainer's count."""
        skip_under_trainer(runner_of(self._ours("skip")), steps)

    def explain(self, step: int, epoch: int | None = None) -> Explanation:
        return self._ours("explain").explain(step, epoch)

    def stats(self) -> Stats:
        return self._ours("stats").stats()

    def close(self) -> None:
        if self.planned is not None:
            self.planned.close()

    def records(self) -> int:
        """The number of records in an epoch, over all ranks."""
        assert self.planned is not None
        return runner_of(self.planned).schedule().records_per_epoch()

    def stored_order(self) -> Ids | None:
        """The indexes that sort an epoch's gathered results into the records' order, or None if none are needed."""
        if self.planned is None or self._steps is None:
            return None
        schedule = runner_of(self.planned).schedule()
        positions = np.concatenate([np.empty(0, np.int64), *schedule.delivered(schedule.at(0))])
        return None if (np.diff(positions) > 0).all() else np.argsort(positions, kind="stable")

    def state(self) -> dict[str, Any] | None:
        return None if self.planned is None else {"loader": self.planned.gather_state(), "steps": self._steps}

    def resume(self, saved: Mapping[str, Any] | None, global_step: int) -> None:
        """Loads a saved position. Trainer derives its epoch from `global_step`, so epochs must keep their length.

        A larger `steps=` is the exception, since the loader then numbers its epochs anew as Trainer does.
        """
        if self.planned is None:
            return
        if saved is None:
            raise StateError(f"This checkpoint holds no position of feedline's.\nUse another, {_OR_START_THE_EPOCH}")
        if saved["steps"] != self._steps and runner_of(self.planned).steps is None:
            raise StateError(
                f"This checkpoint has epochs of {saved['steps']} steps, and they now have {self._steps}.\nKeep the "
                "data, and the product of ranks, per_device_train_batch_size and gradient_accumulation_steps, as they "
                f"were, {_OR_START_THE_EPOCH}"
            )
        self.planned.load_state_dict(saved["loader"])
        state = self.planned.state_dict()
        if self._steps and state["epoch"] * self._steps + state["step"] != global_step:
            warn(
                f"This checkpoint's data is at step {state['step']} of epoch {state['epoch']}, which is not where "
                f"Trainer's step {global_step} lies: an epoch was cut short or begun again. Trainer's count decides "
                "where this one ends."
            )

    def _ours(self, method: str) -> Loader:
        if self.planned is None:
            raise TypeError(
                f"{method}() needs batches that feedline plans, and these are DALI's.\nUse feedline.dali.Loader."
            )
        return self.planned

    def _start_workers_if_worth(self, batches_left: int) -> None:
        assert self.planned is not None
        runner = runner_of(self.planned)
        tally = runner.tally
        if tally.batches > 1 and (tally.waited - tally.startup) / (tally.batches - 1) * batches_left > _WORTH_WORKERS:
            self.defers_workers, runner.config = False, replace(runner.config, workers=None)
            runner.close()

    @property
    def _steps(self) -> int | None:
        assert self.planned is not None
        return runner_of(self.planned).outline().steps_per_epoch
