import pytest

from feedline import _extras


def test_a_missing_package_names_its_extra():
    with pytest.raises(ImportError, match="`things` extra"):
        _extras.require("no_such_package", "things")


@pytest.mark.parametrize(
    ("version", "is_supported"), [("4.57.1", False), ("5.9.0", False), ("5.27.0.dev0", True), ("6.0.0rc1", False)]
)
def test_an_unsupported_version_names_those_that_work(monkeypatch, version, is_supported):
    monkeypatch.setattr(_extras.metadata, "version", lambda _: version)
    if is_supported:
        assert _extras.require("transformers", "hf") is None
    else:
        with pytest.raises(ImportError, match=r"transformers>=5\.27,<6"):
            _extras.require("transformers", "hf")
