import re
import sys
from pathlib import Path

import pytest

from tests.ranks.launch import run, torchrun

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"


def losses(finished):
    assert finished.returncode == 0, finished.stdout
    return list(map(float, re.findall(r"loss (\S+)", finished.stdout)))


def test_the_language_model_learns_alike_on_1_and_2_ranks():
    alone = losses(run(sys.executable, EXAMPLES / "language_model.py"))
    assert alone[-1] < alone[0] / 2
    assert losses(torchrun(2, EXAMPLES / "language_model.py")) == pytest.approx(alone, abs=0.01)


def test_the_mix_follows_its_weights():
    output = run(sys.executable, EXAMPLES / "mix.py").stdout
    assert "{'large': 180, 'tiny': 20}" in output
    assert "'tiny': 100" in output
