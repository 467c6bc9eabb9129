"""What goes wrong between a bucket and a loader."""

import gzip
import math
import os
from datetime import UTC, datetime, timedelta

import pytest

import feedline as fl
from tests.remote.corpora import batches, go_cold, write_corpus
from tests.remote.servers import KEY, SECRET, Fault
from tests.sources.reading import write_files, written

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def corpus(tmp_path_factory, s3):
    folder = write_corpus(tmp_path_factory.mktemp("corpus"), 8, 20)
    return folder, s3.upload(folder)


@pytest.fixture
def expected(corpus):
    return batches(stream(corpus[0]))


def stream(paths, options=None):
    return fl.jsonl(paths, storage_options=options).shuffle(window=1, lanes=2).stream().skip_errors().batch(4)


def test_credentials_that_expire_mid_epoch_are_renewed(corpus, expected, proxy, options):
    tokens = ["old"]

    def provider():
        expiry = datetime.now(UTC) + timedelta(hours=1)
        return {"access_key_id": KEY, "secret_access_key": SECRET, "token": tokens[-1], "expires_at": expiry}

    def is_old(request):
        return request.headers["x-amz-security-token"] == "old"

    options = {"endpoint": options["endpoint"], "credential_provider": provider}
    with fl.Loader(stream(corpus[1], options), workers=0) as loader:
        epoch = (batch["id"].tolist() for batch in loader)
        first = next(epoch)
        tokens.append("new")
        proxy.faults.append(expiry := Fault(400, 100, is_old, code="ExpiredToken"))
        assert [first, *epoch] == expected
    assert expiry.times < 100


def test_credentials_come_from_the_environment_or_a_profile(tmp_path, corpus, expected, proxy, monkeypatch):
    settings = f"aws_access_key_id={KEY}\naws_secret_access_key={SECRET}\nregion=eu-west-1\n"
    monkeypatch.setenv("AWS_CONFIG_FILE", str(written(tmp_path, f"[profile work]\n{settings}")))
    monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.endpoint)
    with pytest.raises(fl.DataError, match="no credentials were found"):
        stream(corpus[1])
    assert batches(stream(corpus[1], {"profile": "work"})) == expected
    assert all("/eu-west-1/" in request.headers["authorization"] for request in proxy.log)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    assert batches(stream(corpus[1])) == expected


def test_bursts_of_errors_stalls_and_cut_bodies_change_nothing(corpus, expected, proxy, options):
    proxy.faults += [Fault(503, 3, lambda request: not request.is_read), Fault(503, 5), Fault("stall"), Fault("cut", 2)]
    assert batches(stream(corpus[1], options | {"client_options": {"read_timeout": "1s"}})) == expected
    assert not any(fault.times for fault in proxy.faults)


def test_pauses_grow_and_the_next_request_starts_without_any(corpus, proxy, options, monkeypatch):
    pauses = []
    monkeypatch.setattr("feedline._storage.remote.store.PAUSES", (1, 4, 16, 64))
    monkeypatch.setattr("feedline._storage.remote.store.sleep", pauses.append)
    data = fl.files(corpus[1], storage_options=options)
    for index, failures in enumerate([3, 0, 1]):
        proxy.faults.append(Fault(503, failures))
        data[index]
    assert [math.ceil(math.log(pause, 4)) for pause in pauses] == [0, 1, 2, 0]


@pytest.mark.parametrize(
    ("status", "message", "attempts"),
    [(403, "access is refused .403", 2), (404, "the file has changed, or gone", 1), (503, "still failing after 9", 9)],
)
def test_a_refusal_or_an_outage_names_the_object_and_is_never_skipped(
    corpus, proxy, options, status, message, attempts
):
    files, rows = fl.files(corpus[1], storage_options=options), stream(corpus[1], options)
    proxy.faults.append(Fault(status, math.inf, lambda request: request.path.endswith("003.jsonl")))
    with pytest.raises(fl.DataError, match=f"{corpus[1]}/003.jsonl: {message}"):
        files[3]
    assert len(proxy.reads) == attempts
    for read in (lambda: list(files.skip_errors()), lambda: batches(rows)):
        with pytest.raises(fl.DataError, match=f"003.jsonl: {message}"):
            read()


def test_a_wrong_name_in_a_list_is_a_bad_record_as_on_a_disk(tmp_path, s3, options):
    written(write_files(tmp_path, "a.jpg"), "a.jpg 0\nb.jpg 1\n", "list.txt")
    data = fl.file_list(f"{s3.upload(tmp_path)}/list.txt", storage_options=options)
    with pytest.raises(fl.DataError, match=r"b\.jpg: no such object"):
        list(data)
    assert list(data.skip_errors()) == list(fl.file_list(tmp_path / "list.txt").skip_errors())


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_cached_block_that_is_cut_short_is_fetched_again(tmp_path, s3, options, cache, pack):
    data = fl.jsonl(s3.upload(write_corpus(tmp_path, 3, 20, pack=pack)), storage_options=options)
    expected = list(fl.jsonl(tmp_path))
    assert list(data) == expected
    for path in (cache / "blocks").iterdir():
        os.truncate(path, path.stat().st_size // 2)
    assert list(data) == expected


def test_an_object_that_is_replaced_mid_run_is_an_error(tmp_path, s3, options, monkeypatch):
    url = s3.upload(write_corpus(tmp_path / "data", 2, 20))
    rows, files = fl.jsonl(url, storage_options=options), fl.files(url, storage_options=options)
    assert len(rows) == 40
    s3.put(f"{url}/001.jsonl", (tmp_path / "data/000.jsonl").read_bytes())  # Of the same size.
    for data in (files, rows):
        with pytest.raises(fl.DataError, match=r"001\.jsonl: the file has changed"):
            list(data.skip_errors())
        go_cold(monkeypatch, tmp_path / "cold")
