import pytest

from feedline._storage.background import background
from tests.manual.files import write_files
from tests.remote.servers import KEY, SECRET, s3_server


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(write_files(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


@pytest.fixture
def bucket(folder, monkeypatch):
    """Makes `s3://bucket` a bucket on loopback."""
    with s3_server() as s3:
        s3.client.create_bucket(Bucket="bucket")
        for path in (folder / "bucket").rglob("*.*"):
            s3.put(f"s3://{path.relative_to(folder)}", path.read_bytes())
        keys = {"ACCESS_KEY_ID": KEY, "SECRET_ACCESS_KEY": SECRET}
        for name, value in ({"ENDPOINT_URL": s3.endpoint, "REGION": "us-east-1"} | keys).items():
            monkeypatch.setenv(f"AWS_{name}", value)
        yield
        background.stop()
