"""The launcher fails loudly and leaves nothing behind, or a hang in the other tests would pass for success."""

import sys

import psutil
import pytest

from tests.ranks.launch import launch, run

pytestmark = pytest.mark.slow

# A child in a session of its own, as torchrun starts its ranks.
START_A_CHILD = """
import subprocess, sys, time
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(120)"], start_new_session=True)
with open(sys.argv[1], "w") as file:
    file.write(str(child.pid))
time.sleep(float(sys.argv[2]))
"""


def fail():
    raise ValueError("this rank gives up")


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_rank_that_raises_fails_the_launch_with_its_traceback():
    with pytest.raises(RuntimeError, match="ValueError: this rank gives up"):
        launch(fail, 1)


@pytest.mark.parametrize(
    ("seconds", "deadline", "error", "message"),
    [(120, 3, TimeoutError, "did not end"), (2, 120, RuntimeError, "left .* running")],
    ids=["hangs", "leaves it"],
)
def test_a_child_in_another_session_is_killed(tmp_path, seconds, deadline, error, message):
    with pytest.raises(error, match=message):
        run(sys.executable, "-c", START_A_CHILD, str(tmp_path / "pid"), str(seconds), deadline=deadline)
    assert not is_running(int((tmp_path / "pid").read_text()))
