"""Google's and Azure's protocols against fakes of our own, plain HTTP, and fsspec."""

import subprocess
import sys
import traceback

import fsspec
import pytest

import feedline as fl
from feedline._sources.formats import lines
from tests.remote.corpora import write_corpus
from tests.remote.fakes import Azure, Google, Web
from tests.remote.servers import Fault

pytestmark = pytest.mark.slow


@pytest.fixture
def local(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 500)
    (write_corpus(tmp_path / "data", 5, 10) / "empty.jsonl").touch()
    return fl.jsonl(tmp_path / "data")


def assert_same(remote, local):
    assert list(remote) == list(local)
    assert remote.source.fingerprint() == local.source.fingerprint()


@pytest.mark.parametrize(
    ("scheme", "fake", "proof"), [("gs", Google, "Bearer dummy-token"), ("az", Azure, "SharedKey")]
)
def test_other_clouds_are_listed_page_by_page_and_read(tmp_path, local, scheme, fake, proof):
    with fake(tmp_path) as server:
        for path in ("data", "data/*.jsonl"):
            assert_same(fl.jsonl(f"{scheme}://bucket/{path}", storage_options=server.options), local)
        assert all(request.headers["authorization"].startswith(proof) for request in server.log)


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_web_server_is_read_file_by_file(tmp_path, local, has_ranges):
    with Web(tmp_path, has_ranges=has_ranges) as server:
        assert_same(fl.jsonl([server.endpoint + path for path in server.objects]), local)
        with pytest.raises(fl.DataError, match="has no folders or globs"):
            fl.jsonl(f"{server.endpoint}/data/*.jsonl")


def test_any_other_scheme_goes_through_fsspec(tmp_path, local):
    memory, url = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    memory.pipe({f"{url}/{path.name}": path.read_bytes() for path in (tmp_path / "data").iterdir()})
    for path in ("", "/*.jsonl"):
        assert_same(fl.jsonl(url + path), local)
    assert_same(fl.files(url), fl.files(tmp_path / "data"))
    assert_same(fl.jsonl(f"file://{tmp_path}/data"), local)
    memory.rm(url, recursive=True)


def test_ten_thousand_objects_start_from_their_listing(tmp_path):
    with Google(tmp_path) as server:
        server.page = 1000
        server.objects = {f"/bucket/{number:05}.jsonl": b'{"id": %d}\n' % number * 500 for number in range(10_000)}
        server.faults.append(Fault(503, when=lambda request: "05999" in request.query))
        for paths in ("gs://bucket", [f"gs:/{path}" for path in server.objects]):
            data = fl.jsonl(paths, storage_options=server.options).shuffle(window=2, lanes=2).stream().batch(2)
            with fl.Loader(data, workers=0) as loader:
                next(iter(loader))
            assert len(data._stage.blocks.sizes) == 10_000
        assert server.requests < 40


def test_a_signed_url_is_sent_and_never_shown_or_stored(tmp_path, local, cache, caplog):
    caplog.set_level("DEBUG", "feedline")
    with Web(tmp_path) as server:
        plain = f"{server.endpoint}/data/000.jsonl"
        url = plain.replace("://", "://me:SECRET@") + "?X-Amz-Signature=SECRET"
        server.faults.append(Fault(503))
        data = fl.jsonl(url)
        loader = fl.Loader(data.batch(5), workers=0)
        assert len(list(loader)) == 2
        assert all("SECRET" in request.query and "authorization" in request.headers for request in server.log)
        assert fl.jsonl(f"{plain}?X-Amz-Signature=other").source.stamp() == data.source.stamp()
        fl.write_index(data, cache / "index.json")
        shown = [
            caplog.text,
            loader.state_dict(),
            loader.explain(0),
            *(p.read_bytes() for p in cache.rglob("*") if p.is_file()),
        ]
        for status in (400, 403, 404, 500):
            server.faults = [Fault(status, times=100)]
            with pytest.raises(fl.DataError, match=plain) as error:
                fl.jsonl(url)
            shown += traceback.format_exception(error.value)
    assert "Trying again" in caplog.text
    assert "SECRET" not in str(shown)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr("feedline._extras.find_spec", lambda name: None)
    with pytest.raises(ImportError, match="`cloud` extra"):
        fl.jsonl("memory://nothing")


def test_clients_are_imported_late_and_a_fork_fails_in_place_of_hanging(tmp_path, local):
    script = """if True:
        import os, signal, sys, feedline as fl
        assert not {"obstore", "fsspec", "botocore"} & set(sys.modules)
        data = fl.jsonl(sys.argv[1])
        if not os.fork():
            signal.alarm(30)
            len(data)
        os.wait()
    """
    with Web(tmp_path) as server:
        command = [sys.executable, "-c", script, f"{server.endpoint}/data/000.jsonl"]
        assert "cannot be read in a fork" in subprocess.run(command, capture_output=True, text=True, timeout=60).stderr
