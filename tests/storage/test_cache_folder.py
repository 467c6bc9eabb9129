import tempfile

import platformdirs
import pytest

from feedline._storage.cache_folder import cache_folder


@pytest.fixture
def unwritable(tmp_path):
    (tmp_path / "file").touch()  # Permissions would not stop root.
    return tmp_path / "file" / "cache"


def test_a_chosen_folder_is_never_swapped_for_another(unwritable, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE", str(unwritable))
    with pytest.raises(PermissionError, match="FEEDLINE_CACHE"):
        cache_folder()


def test_an_unwritable_home_falls_back_with_one_warning(unwritable, tmp_path, monkeypatch, caplog):
    monkeypatch.delenv("FEEDLINE_CACHE")
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda _: unwritable)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert cache_folder().parent == cache_folder().parent == tmp_path
    assert caplog.text.count("Set FEEDLINE_CACHE") == 1
