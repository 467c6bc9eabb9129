from importlib import import_module

import pytest

from feedline._storage.background import background
from tests.remote.corpora import write_corpus
from tests.remote.fakes import Hub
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


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Five files in data/. huggingface_hub is taken online, with this as its only endpoint."""
    write_corpus(tmp_path / "hub/data", 5, 10)
    import_module("huggingface_hub.constants")  # Before the variables change, since it reads them once.
    with Hub(tmp_path / "hub") as server:
        monkeypatch.setenv("HF_ENDPOINT", server.endpoint)
        monkeypatch.setenv("HF_HUB_OFFLINE", "0")
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        yield server
        background.stop()
