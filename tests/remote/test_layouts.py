"""Splits, braces and tables' logs in a bucket, on a web server and on the Hub."""

import pytest

import feedline as fl
from tests.cli.data import write_images, write_tar
from tests.layouts.writing import names, overwritten_delta, write
from tests.remote.fakes import Web
from tests.remote.servers import Fault

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::UserWarning")]


@pytest.fixture(params=["s3", "hf"])
def upload(request):
    """Gives a folder's URL, and the options that reach it."""

    def to_hub(folder):
        files = (path for path in folder.rglob("*") if path.is_file())
        hub.push({f"up/{path.relative_to(folder)}": path.read_bytes() for path in files})
        return f"{hub.url}/up", {"storage_options": hub.options}

    if request.param == "hf":
        hub = request.getfixturevalue("hub")
        return to_hub
    s3, options = request.getfixturevalue("s3"), request.getfixturevalue("options")
    return lambda folder: (s3.upload(folder), {"storage_options": options})


def test_splits_are_those_of_the_same_files_on_a_disk(tmp_path, upload):
    card = "- {config_name: en, data_dir: en}\n- {config_name: de, data_dir: de}"
    folder = write(tmp_path / "all/repo", "en/train.parquet en/test.parquet de/train.parquet", card)
    write_images(tmp_path / "all/images/val")
    url, options = upload(folder.parent)
    for source in (fl.parquet, fl.files):
        remote, local = source(f"{url}/repo", split="en/test", **options), source(folder, split="en/test")
        assert (len(remote), list(remote), remote.source.fingerprint()) == (1, list(local), local.source.fingerprint())
        with pytest.warns(UserWarning, match="split="):
            assert len(source(f"{url}/repo/en", **options)) == 2
    assert len(fl.image_folder(f"{url}/images", split="validation", **options)) == 6


def test_braces_are_expanded_unless_an_object_has_them(tmp_path, upload):
    url, options = upload(write(tmp_path / "all", "00.jsonl 01.jsonl 02.jsonl {00,02}.jsonl"))
    for name in ("{00..01}.jsonl", "{00,01}.*"):
        assert names(fl.jsonl(f"{url}/{name}", **options)) == ["00.jsonl", "01.jsonl"]
    assert names(fl.jsonl(f"{url}/{{00,02}}.jsonl", **options)) == ["{00,02}.jsonl"]


def test_tables_are_warned_of(tmp_path, upload):
    overwritten_delta(tmp_path / "all/delta")
    write(tmp_path / "all/hudi", "0.parquet .hoodie/hoodie.properties")
    url, options = upload(tmp_path / "all")
    for path in ("delta", "delta/year=1", "hudi", "hudi/*.parquet"):
        with pytest.warns(UserWarning, match="Hudi" if "hudi" in path else "1 of the 2 files"):
            fl.parquet(f"{url}/{path}", **options)


@pytest.mark.parametrize("status", [404, 403, 400])
def test_a_web_server_gives_a_range_of_shards(tmp_path, status):
    for name in ("00000", "00001", "00002", "00003", "{a,b}"):
        write_tar(tmp_path / f"shard-{name}.tar", {f"{name}.txt": b""})
    with Web(tmp_path) as web:
        assert [record["__key__"] for record in fl.tar(f"{web.endpoint}/shard-{{a,b}}.tar")] == ["{a,b}"]
        web.reset()
        web.faults.append(Fault(status, 100, lambda request: "{" in request.path))
        data = fl.tar(f"{web.endpoint}/shard-{{00000..00002}}.tar?key={{1,2}}")
        assert [record["__key__"] for record in data] == ["00000", "00001", "00002"]
        assert {request.query for request in web.log} <= {"key={1,2}", "key=%7B1,2%7D"}
        with pytest.raises(fl.DataError, match=r"shard-00004\.tar: no such file"):
            fl.tar(f"{web.endpoint}/shard-{{00003..00004}}.tar")
        with pytest.raises(fl.DataError, match="more than 1,000,000") as error:
            fl.tar(f"{web.endpoint}/{{0..9999999}}.tar?key=SECRET")
        assert "SECRET" not in str(error.value)
