import re
import sys

import pytest

from tests.examples.test_text import EXAMPLES
from tests.ranks.launch import run

pytestmark = pytest.mark.slow


def test_spawned_ranks_learn_and_count_each_record_once():
    output = run(sys.executable, EXAMPLES / "with_lightning.py").stdout
    assert re.search(r"(19|20|21)\.00 of 21 right", output), output
