import subprocess
import sys

import pytest

import feedline as fl


def test_every_public_name_loads_and_no_other():
    assert all(getattr(fl, name).__name__ == name for name in fl.__all__)
    with pytest.raises(AttributeError, match="Lodaer"):
        _ = fl.Lodaer


def test_heavy_libraries_load_only_when_used():
    heavy = {"pyarrow", "torch", "PIL", "rich", "obstore"}
    code = f"import sys; from feedline import *; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True, timeout=60) == "[]\n"
