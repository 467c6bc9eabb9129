import pytest

from feedline._storage import stamp


@pytest.fixture(autouse=True)
def _small_and_quick(monkeypatch):
    """Many blocks and parts in little data, and no wait for the clock to pass each new file's time."""
    monkeypatch.setattr("feedline._sources.tokens.files.BLOCK_BYTES", 1000)
    monkeypatch.setattr("feedline._sources.tokens.source._PART_RECORDS", 70)
    monkeypatch.setattr("feedline._sources.tokens.source._AT_ONCE", 16)
    monkeypatch.setattr("feedline._sources.tokens.flat._PART_TOKENS", 512)
    monkeypatch.setattr("feedline._sources.tokens.flat._SCANNED_AT_ONCE", 64)
    monkeypatch.setattr(stamp, "_FINE_TICK", 0)
