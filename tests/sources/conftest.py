import pytest

from feedline._storage import stamp


@pytest.fixture
def settled(monkeypatch):
    """Saves the wait for the file system's clock, in tests that never change a file that they have read."""
    monkeypatch.setattr(stamp, "_FINE_TICK", 0)
