import re
import runpy

import pytest

from tests.examples.test_text import EXAMPLES

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*(worker processes|set_vital)")]


def test_the_resumed_epoch_has_each_record_once_and_the_next_another_order(capsys):
    runpy.run_path(str(EXAMPLES / "with_dataloader.py"), run_name="__main__")
    numbers = list(map(int, re.findall(r"\d", capsys.readouterr().out)))
    assert sorted(numbers[:10]) == sorted(numbers[10:]) == list(range(10))
    assert numbers[:10] != numbers[10:]
