import pytest

from feedline._storage import lock


def test_a_wait_says_what_it_is_for_and_ends(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(lock, "_REPORT_EVERY", 0.01)
    with (
        lock.locked(tmp_path / "a.lock", "listing"),
        pytest.raises(TimeoutError, match=r"(?s)finish listing.*a\.lock"),
        lock.locked(tmp_path / "a.lock", "listing", timeout=0.3),
    ):
        pass
    assert "finish listing" in caplog.text
