"""Every use of Trainer's private names."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from feedline.hf._batches import Batches

STATE_KEY = "feedline"
_PREPARED = "_is_accelerate_prepared"


class CheckpointHooks:
    """Saves the loader's state in trainer_state.json. Trainer restores a callback's state only if the user opts in."""

    args: Any
    state: Any
    _feedline_batches: Batches | None = None

    def _save_checkpoint(self, *args: Any, **kwargs: Any) -> Any:
        if self._feedline_batches is not None and (saved := self._feedline_batches.state()) is not None:
            self.state.stateful_callbacks[STATE_KEY] = saved
        return super()._save_checkpoint(*args, **kwargs)  # type: ignore[misc]

    def _load_callback_state(self) -> None:
        saved = self.state.stateful_callbacks.pop(STATE_KEY, None)
        if self._feedline_batches is not None and not self.args.ignore_data_skip:
            self._feedline_batches.resume(saved, self.state.global_step)
        super()._load_callback_state()  # type: ignore[misc]


def model_inputs(trainer: Any) -> frozenset[str]:
    """The columns that Trainer keeps for this model, which subclasses such as TRL's choose for themselves.

    Packed rows need `position_ids`, so that is among them whenever the model takes it.
    """
    trainer._set_signature_columns_if_needed()
    model = trainer.model.get_base_model() if hasattr(trainer.model, "get_base_model") else trainer.model  # PEFT
    return frozenset(trainer._signature_columns) | (
        {"position_ids"} & inspect.signature(model.forward).parameters.keys()
    )


def train_batch_size(trainer: Any) -> int:
    """The records in a micro-batch, which `auto_find_batch_size` lowers after each attempt that runs out of memory."""
    return int(trainer._train_batch_size if trainer.args.auto_find_batch_size else trainer.args.train_batch_size)


@contextmanager
def still_trainable(trainer: Any) -> Iterator[None]:
    """For an evaluation before training, after which Accelerate would take the model for prepared.

    It would then leave it out of DDP, and each rank would silently train a model of its own.
    """
    is_lasting = _PREPARED in vars(trainer.model) or trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled
    try:
        yield
    finally:
        if not is_lasting and trainer.accelerator.num_processes > 1:
            vars(trainer.model).pop(_PREPARED, None)
