import pytest

import feedline as fl
from feedline._storage.resolve import with_suffixes
from tests.jobs import run
from tests.remote.fakes import Web
from tests.token_files.writing import ids_of, write_flat, write_pair, write_shards
from tests.tokens import EOS, random_documents

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*is remote")]

DOCUMENTS = [[*each, EOS] for each in random_documents(200)]


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr("feedline._sources.tokens.files.BLOCK_BYTES", 4000)


@pytest.mark.parametrize(
    ("source", "write", "cut"), [(fl.megatron, write_shards, {}), (fl.tokens, write_flat, {"eos": EOS})]
)
def test_a_bucket_gives_the_steps_of_a_disk(tmp_path, s3, options, source, write, cut):
    local = source(folder := write(tmp_path, DOCUMENTS), **cut)
    remote = source(s3.upload(folder), **cut, storage_options=options)
    assert ids_of(remote) == DOCUMENTS
    assert remote.source.fingerprint() == local.source.fingerprint()
    for plan in (
        lambda data: data.shuffle().pack(64).batch(8),
        lambda data: data.shuffle(window=2, lanes=2).batch(32, collate=fl.Pad(0)),
        lambda data: data.shuffle(window=2, lanes=2).stream().pack(64).batch(8),
    ):
        assert run(plan(remote), workers=2) == run(plan(local))


def test_a_pair_is_found_by_its_prefix_and_missed_by_name(tmp_path, s3, options):
    write_pair(tmp_path / "a", DOCUMENTS)
    write_pair(tmp_path / "b", DOCUMENTS).with_suffix(".bin").unlink()
    url = s3.upload(tmp_path)
    for name in ("a", "a.idx", "a*"):
        assert len(fl.megatron(f"{url}/{name}", storage_options=options)) == len(DOCUMENTS)
    for name in ("", "/b"):
        with pytest.raises(fl.DataError, match=r"b\.bin: no such file, and .*b\.idx needs it"):
            fl.megatron(url + name, storage_options=options)


def test_a_prefix_is_completed_on_a_web_server_and_never_in_a_buckets_name(tmp_path, s3, options, proxy):
    with Web(write_pair(tmp_path / "a", DOCUMENTS).parent) as web:
        assert ids_of(fl.megatron(f"{web.endpoint}/a?token=1")) == DOCUMENTS
        assert {request.query for request in web.log} == {"token=1"}
    bucket = s3.upload().rpartition("/")[0]
    assert with_suffixes(bucket, (".bin",), options) == [bucket]
    assert proxy.requests == 0


def test_lengths_fetch_no_tokens_and_a_document_fetches_only_its_block(tmp_path, s3, options, proxy):
    write_pair(tmp_path / "a", documents := [each * 9 for each in DOCUMENTS])
    data = fl.megatron(s3.upload(tmp_path), storage_options=options)
    assert data.count_tokens() == sum(map(len, documents))
    assert {path[-4:] for path, _ in proxy.reads} == {".idx"}
    proxy.reset()
    assert data[100]["input_ids"] == documents[100]
    assert 0 < proxy.bytes < (tmp_path / "a.bin").stat().st_size / 10
