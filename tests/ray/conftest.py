"""One local Ray for all tests, which talks to nothing beyond loopback. Importing Ray is slow, so it happens here."""

import os
import tempfile
from pathlib import Path

import pytest

CPUS = 2

_PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Ray then takes loopback as the node's address. Otherwise it finds one by a route to a public DNS server.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_enable_metrics_collection": "0",
    "RAY_memory_monitor_refresh_ms": "0",  # Other programs' memory must not get a worker killed.
}


@pytest.fixture(scope="package")
def ray():
    # Not under pytest's folder, where the paths of Ray's sockets would be too long.
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        for name, value in _PRIVATE.items():
            patch.setenv(name, value)
        patch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)
        ray = pytest.importorskip("ray")
        patch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)  # In case Ray was imported before.
        # Even with the dashboard and usage statistics off, this process would ask the clouds' metadata services.
        patch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
        ray.init(
            "local",
            num_cpus=CPUS,
            num_gpus=0,
            resources={"TPU": 0, "decoder": 1},  # Ray asks a metadata service about any TPU that it finds.
            object_store_memory=200 << 20,
            include_dashboard=False,
            log_to_driver=False,
            _temp_dir=folder,
        )
        try:
            yield ray
        finally:
            ray.shutdown()


@pytest.fixture(scope="package")
def executor(ray):
    from feedline.ray import Executor

    with Executor() as executor:
        yield executor
