import warnings

import pytest

from tests.cli.conftest import cache, report, text  # noqa: F401


@pytest.fixture(autouse=True)
def _no_unexpected_warning(monkeypatch):
    """So every test also shows that there is no false alarm."""
    monkeypatch.setattr("feedline._storage.stamp._FINE_TICK", 0)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        yield
