import re

import pytest

from tests.examples.test_text import EXAMPLES, losses
from tests.ranks.launch import torchrun

pytestmark = pytest.mark.slow


def test_the_bare_engine_learns_in_whole_steps(tmp_path):
    finished = torchrun(2, EXAMPLES / "with_deepspeed.py", tmp_path)
    assert losses(finished)[-1] < 0.3
    assert "epoch 1, step 32:" in finished.stdout


def test_dali_deepspeed_and_trainer_learn_and_count_each_record_once():
    finished = torchrun(2, EXAMPLES / "with_dali_deepspeed_trainer.py")
    assert finished.returncode == 0, finished.stdout
    assert re.search(r"(1[5-9]|2[01]) of 21 right", finished.stdout), finished.stdout
