"""Short, seeded runs of fuzz/native. Its script `run` also makes the long ones."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

RUN = Path(__file__).parents[2] / "fuzz" / "native" / "run"
PROBE = """
#include <stdio.h>
#include <jpeglib.h>
int main(int count, char**) { return count > 1 && jpeg_skip_scanlines(nullptr, 0); }
"""


def run(folder, sanitizers, *arguments):
    compiler = os.environ.get("CXX", "g++")
    if sys.platform != "linux" or not shutil.which(compiler):
        pytest.skip(f"needs {compiler} on Linux")
    build = [compiler, "-std=c++20", f"-fsanitize={sanitizers}", "-xc++", "-", "-ljpeg", "-o", folder / "probe"]
    for command in build, [folder / "probe"]:
        probe = subprocess.run(command, input=PROBE, capture_output=True, text=True, timeout=60)
        if probe.returncode:
            pytest.skip(f"needs libjpeg-turbo and a working -fsanitize={sanitizers}: {probe.stderr[:200]}")

    variables = {**os.environ, "BUILD": str(folder), "PYTHON": sys.executable}
    result = subprocess.run([RUN, *arguments], env=variables, capture_output=True, text=True, timeout=280)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_damaged_images_touch_only_their_own_memory_and_decode_the_same_on_every_path(tmp_path):
    report = run(tmp_path, "address,undefined", "mutate", "3000")
    assert "3000 mutations passed" in report
    assert int(re.search(r"pixels of (\d+) JPEGs", report)[1]) > 500


def test_threads_that_share_a_batch_do_not_race(tmp_path):
    assert "6 rounds" in run(tmp_path, "thread", "threads", "6")
