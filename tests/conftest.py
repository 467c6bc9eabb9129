import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

# Whatever a test or a process that it starts does, no client may look beyond loopback.
os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true", "RAY_USAGE_STATS_ENABLED": "0"}
os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}

gc.set_threshold(100_000)  # Collections are slow once the frameworks are imported.

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _cache_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEEDLINE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def _no_real_cloud():
    """No test may find the developer's credentials, or ask a metadata service for some."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_"))]:
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
            patch.setenv(name, os.devnull)
        yield


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("FEEDLINE_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("FEEDLINE_TEST_DATA does not name a folder of real data")
    return Path(folder)


@pytest.fixture
def small_chunks(monkeypatch):
    """Makes even a tiny cache of many files."""
    monkeypatch.setattr("feedline._cache.passes._SMALLEST_CHUNK_BYTES", 0)
