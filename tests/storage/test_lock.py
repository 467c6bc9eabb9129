import fcntl
import os
import time

import pytest

from feedline._storage import lock


def test_a_wait_names_its_task_and_the_holder_and_ends(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(lock, "_REPORT_EVERY", 0.01)
    monkeypatch.setattr(lock, "_LONGEST_WAIT", 0.05)
    with lock.claim(path := tmp_path / "a.lock"), pytest.raises(TimeoutError, match=r"(?s)finish listing.*a\.lock"):
        lock.wait_until_free(path, "listing")
    assert f"(process {os.getpid()}) on {os.uname().nodename} to finish listing" in caplog.text
    assert not path.exists()


def test_the_lock_file_that_release_0_1_0_leaves_is_no_holder(tmp_path, caplog):
    (path := tmp_path / "a.lock").touch()
    assert not lock.is_free(path, patience=300)  # Another machine may have just created it.
    os.utime(path, (time.time() - 60,) * 2)
    with path.open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert not lock.is_free(path, patience=300)
    assert lock.is_free(path, patience=300)
    assert not caplog.messages
