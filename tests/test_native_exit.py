import subprocess
import sys

import pytest

PROGRAM = """
import threading, time
import numpy as np
{setup}

def loop():
    while True:
        work()

work()
threading.Thread(target=loop, daemon=True).start()
time.sleep(0.05)
"""
PAD = """
from feedline._text.rectangle import pad
from feedline._records.ragged import Ragged
rows, out = Ragged.flat(np.zeros(1 << 18, "u2"), np.full(256, 1024)), np.empty((2, 256, 1024), "i8")
work = lambda: pad(rows, 0, False, *out)
"""
DECODE = """
from feedline.vision import Decode
decode, image = Decode(224), np.zeros((500, 500, 3), "u1")
work = lambda: decode(image)
"""


@pytest.mark.parametrize("setup", [PAD, DECODE], ids=["pad", "decode"])
def test_a_program_ends_cleanly_while_a_daemon_thread_is_in_native_code(setup):
    subprocess.run([sys.executable, "-c", PROGRAM.format(setup=setup)], check=True, timeout=60)
