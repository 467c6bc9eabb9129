import os

import pytest

from feedline._storage.background import background
from tests.remote.servers import Proxy, s3_server


@pytest.fixture(scope="package", autouse=True)
def _no_real_cloud():
    """No test may find the developer's credentials, or ask a metadata service for some."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_"))]:
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
            patch.setenv(name, os.devnull)
        yield


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """A cold cache, and short pauses between attempts."""
    monkeypatch.setenv("FEEDLINE_CACHE", str(folder := tmp_path_factory.mktemp("cache")))
    monkeypatch.setattr("feedline._storage.remote.store.PAUSES", (0.005,) * 8)
    monkeypatch.setattr("feedline._pipeline.skipping._BACKOFF", (0,))
    yield folder
    background.stop()


@pytest.fixture(scope="package")
def s3(_no_real_cloud):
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
