import os
import subprocess
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

import pytest

PROGRAM = """
import numpy as np
from feedline.vision import Decode, backend
for _ in range(2):
    print(backend(), Decode(4)(np.full((8, 8), 7, np.uint8)).mean())
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "variables"),
    [
        (["-Ccmake.define.CMAKE_FIND_ROOT_PATH=/nowhere", "-Ccmake.define.CMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY"], {}),
        ([], {"CXX": "/nowhere/c++"}),
    ],
    ids=["no headers", "no compiler"],
)
def test_it_installs_without_the_native_decoder_and_says_once_how_to_get_it(tmp_path, options, variables):
    if not find_spec("scikit_build_core"):
        pytest.skip("scikit-build-core is not installed")
    install = [sys.executable, "-m", "pip", "install", "--no-index", "--no-build-isolation", "--no-deps"]
    where = [f"--target={tmp_path / 'site'}", f"-Cbuild-dir={tmp_path / 'build'}", str(Path(__file__).parents[2])]
    subprocess.run([*install, *options, *where], env={**os.environ, **variables}, check=True)

    # -S leaves out the hooks of an editable install, which would find its native module.
    path = os.pathsep.join([str(tmp_path / "site"), sysconfig.get_path("platlib")])
    result = subprocess.run(
        [sys.executable, "-S", "-c", PROGRAM], env={**os.environ, "PYTHONPATH": path}, capture_output=True, text=True
    )
    assert result.stdout == "pillow 7.0\n" * 2, result.stderr
    assert result.stderr.count("libjpeg-turbo's headers") == 1
