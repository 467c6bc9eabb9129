import os

import pytest

from feedline._storage import lock


def test_a_wait_names_its_task_and_the_holder_and_ends(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(lock, "_REPORT_EVERY", 0.01)
    monkeypatch.setattr(lock, "_LONGEST_WAIT", 0.05)
    with lock.claim(path := tmp_path / "a.lock"), pytest.raises(TimeoutError, match=r"(?s)finish listing.*a\.lock"):
        lock.wait_until_free(path, "listing")
    assert f"(process {os.getpid()}) on {os.uname().nodename} to finish listing" in caplog.text
    assert not path.exists()
