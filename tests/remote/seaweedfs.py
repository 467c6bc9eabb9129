"""Runs the remote tests against SeaweedFS, which unlike moto checks every signature. It is not part of the suite.

micromamba create -y -p seaweed --override-channels -c conda-forge seaweedfs
python -m tests.remote.seaweedfs seaweed/bin/weed [pytest's arguments]

The test of expiring credentials fails there with a 403: it signs with a session token that the server never issued.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from tests.remote.servers import KEY, S3, SECRET

PORTS = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]


def free_ports():
    with ExitStack() as held:
        return {name: held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for name in PORTS}


def command(weed, folder, ports):
    user = {"name": "tests", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    Path(folder, "s3.json").write_text(json.dumps({"identities": [user]}))
    options = {
        "dir": folder,
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 256,
        "volume.max": 200,
        "filer.localSocket": f"{folder}/filer.sock",
        "s3": "true",
        "s3.config": f"{folder}/s3.json",
        "s3.localSocket": f"{folder}/s3.sock",
        "s3.port.iceberg": 0,
    }
    return [os.path.abspath(weed), "server", *(f"-{name}={value}" for name, value in (options | ports).items())]


def await_writable(endpoint, server):
    from botocore.exceptions import BotoCoreError, ClientError

    deadline = time.monotonic() + 120
    while server.poll() is None and time.monotonic() < deadline:
        try:
            s3 = S3(endpoint)
            return s3.put(f"{s3.upload()}/ready", b"yes")
        except (BotoCoreError, ClientError):
            time.sleep(0.5)
    raise TimeoutError("SeaweedFS did not start.")


def main(weed, *arguments):
    ports = free_ports()
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    with (
        tempfile.TemporaryDirectory() as folder,
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command(weed, folder, ports), cwd=folder, stdout=log, stderr=log) as server,
    ):
        try:
            await_writable(endpoint, server)
            tests = [sys.executable, "-m", "pytest", *(arguments or [Path(__file__).parent])]
            return subprocess.run(tests, env=os.environ | {"FEEDLINE_TEST_S3": endpoint}, timeout=1800).returncode
        except TimeoutError:
            log.seek(0)
            print(log.read(), file=sys.stderr)
            raise
        finally:
            server.kill()


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
