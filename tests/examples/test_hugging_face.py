import re

import pytest

from tests.examples.test_text import EXAMPLES, losses
from tests.ranks.launch import torchrun

pytestmark = pytest.mark.slow


def test_trainer_lowers_the_loss():
    before, after, *_ = losses(torchrun(2, EXAMPLES / "with_trainer.py"))
    assert after < 0.7 * before


def test_accelerate_counts_each_record_once():
    output = torchrun(2, EXAMPLES / "with_accelerate.py").stdout
    assert re.search(r"(19|20|21) of 21 right", output), output
