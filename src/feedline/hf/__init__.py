"""feedline for the Hugging Face Trainer."""

from feedline._extras import require

require("transformers", "hf")
require("accelerate", "hf")

from feedline.hf._trainer import Trainer, TrainerMixin

__all__ = ["Trainer", "TrainerMixin"]
