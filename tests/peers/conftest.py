import os
import random

import numpy as np
import pytest
import torch

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # Or importing it asks PyPI for its latest release.


@pytest.fixture(autouse=True)
def _seeded():
    for seed in random.seed, np.random.seed, torch.manual_seed:
        seed(0)
