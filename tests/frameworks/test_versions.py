import sys

import pytest

from feedline import _extras


def test_a_missing_package_names_its_extra():
    with pytest.raises(ImportError, match="`things` extra"):
        _extras.require("no_such_package", "things")


@pytest.mark.parametrize(
    ("version", "is_supported"),
    [("4.9.2", False), ("4.56.2", False), ("4.57.1", True), ("5.0.0.dev0", True), ("6.0.0rc1", False)],
)
def test_an_unsupported_version_names_those_that_work(monkeypatch, version, is_supported):
    monkeypatch.setattr(_extras.metadata, "version", lambda _: version)
    if is_supported:
        assert _extras.require("transformers", "hf") is None
    else:
        with pytest.raises(ImportError, match=r"transformers>=4\.57\.1,<6"):
            _extras.require("transformers", "hf")


@pytest.mark.parametrize("version", ["1.53.0", "2.4.0"])
def test_dali_is_checked_whatever_its_build_is_called(monkeypatch, tmp_path, version):
    (tmp_path / "nvidia").mkdir()
    (tmp_path / "nvidia/__init__.py").touch()
    (tmp_path / "nvidia/dali.py").write_text(f"__version__ = {version!r}")
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("nvidia", "nvidia.dali"):
        monkeypatch.setitem(sys.modules, name, None)  # So that the stand-in is removed afterwards.
        del sys.modules[name]
    if version == "2.4.0":
        assert _extras.require("nvidia.dali", "dali") is None
    else:
        with pytest.raises(ImportError, match=r"nvidia\.dali>=2\.4,<3, and 1\.53\.0 is installed"):
            _extras.require("nvidia.dali", "dali")
