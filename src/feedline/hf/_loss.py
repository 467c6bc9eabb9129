"""Makes a micro-batch's loss the mean over its own labels, whether the model or a subclass computes it.

Trainer hands the loss a count of the whole step's labels, and trusts it to divide by that. Many models and subclasses
take the count and ignore it, which multiplies their gradient by the accumulation and the ranks. Given the micro-batch's
own count, both kinds return the same mean.
"""

from contextlib import AbstractContextManager
from typing import Any

from transformers.loss.loss_utils import LOSS_MAPPING, ForCausalLMLoss

from feedline.hf._releases import declared_scaling
from feedline.torch._accelerator import patch_attribute

_CAUSAL_NAMES = ("ForCausalLM", "GPT2LMHeadModel", "OpenAIGPTLMHeadModel", "CTRLLMHeadModel", "BertLMHeadModel")


def unscaled(args: Any) -> AbstractContextManager[None]:
    """Keeps `compute_loss` from multiplying by the ranks, which is right only for a count over all of them."""
    return patch_attribute(args, "average_tokens_across_devices", False)


def scales_itself(trainer: Any) -> bool:
    """Whether the user has said that the loss is already a share of the whole step."""
    declared = declared_scaling(trainer)
    return trainer.compute_loss_func is not None if declared is None else declared


def shifts_labels(trainer: Any) -> bool:
    """Whether the model's loss leaves out each row's first label, as a decoder's does."""
    model = trainer.model
    # transformers derives `loss_type` from a class's name, so GPT-2 and most subclasses have none, yet they shift.
    has_causal_loss = LOSS_MAPPING.get(getattr(model, "loss_type", None)) is ForCausalLMLoss
    is_causal = has_causal_loss or runs_stock_forward(model, *_CAUSAL_NAMES)
    return is_causal and not getattr(getattr(model, "config", None), "is_encoder_decoder", False)


def runs_stock_forward(model: Any, *endings: str) -> bool:
    """Whether its `forward`, under any PEFT wrapper, is that of a class of transformers' whose name ends so."""
    inner = model.get_base_model() if hasattr(model, "peft_config") and hasattr(model, "get_base_model") else model
    owner = next(cls for cls in type(inner).__mro__ if "forward" in vars(cls))
    return owner.__module__.startswith("transformers.") and owner.__name__.endswith(endings)
