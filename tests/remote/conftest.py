import pytest

from feedline._storage.background import background
from tests.remote.servers import Proxy, s3_server


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """A cold cache, and short pauses between attempts."""
    monkeypatch.setenv("FEEDLINE_CACHE", str(folder := tmp_path_factory.mktemp("cache")))
    monkeypatch.setattr("feedline._storage.remote.store.PAUSES", (0.005,) * 8)
    monkeypatch.setattr("feedline._ops.skipping._BACKOFF", (0,))
    yield folder
    background.stop()


@pytest.fixture(scope="package")
def s3():
    with s3_server() as server:
        yield server


@pytest.fixture
def proxy(s3):
    with Proxy(s3.endpoint) as proxy:
        yield proxy
        background.stop()


@pytest.fixture
def options(s3, proxy):
    return s3.options(proxy)
