"""feedline for PyTorch."""

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    raise ImportError(
        "feedline.torch needs PyTorch.\nInstall it, or install feedline with its `torch` extra."
    ) from error

from feedline.torch._loader import Loader

__all__ = ["Loader"]
