"""Tests of the CUDA code. Without a GPU they run on the CPU, which shows only that the tests themselves work."""

from importlib.util import find_spec

import pytest
import torch

GPUS = torch.cuda.device_count()
DEVICE = "cuda" if GPUS else "cpu"
RANKS = 1 if GPUS == 1 else 2  # NCCL refuses two ranks on one GPU.

needs_gpu = pytest.mark.skipif(not GPUS, reason="needs a CUDA GPU")


def needs(*modules):
    missing = [module for module in modules if not (find_spec(module.partition(".")[0]) and find_spec(module))]
    return pytest.mark.skipif(bool(missing), reason=f"needs {' and '.join(missing)}")
