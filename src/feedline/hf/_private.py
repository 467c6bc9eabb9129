"""Every use of Trainer's private names."""

from typing import Any

from feedline.hf._batches import Batches

STATE_KEY = "feedline"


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
    """The columns that Trainer keeps for this model. Subclasses such as TRL's add their own."""
    trainer._set_signature_columns_if_needed()
    return frozenset(trainer._signature_columns)


def shifts_labels(trainer: Any) -> bool:
    """Whether the model's loss leaves out each row's first label."""
    return bool(trainer._loss_shifts_labels)
