"""feedline for TRL's supervised and preference trainers."""

from feedline._extras import require as _require

_require("trl", "trl")

from feedline.trl._trainers import DPOTrainer, SFTTrainer

__all__ = ["DPOTrainer", "SFTTrainer"]
