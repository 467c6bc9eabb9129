"""`Decode(root=)`, for a folder and for a bucket."""

import dataclasses

import numpy as np
import pytest
from PIL import Image

import feedline as fl
from feedline.vision import Decode
from tests.remote.servers import SECRET, Fault, Proxy
from tests.vision.images import picture

pytestmark = pytest.mark.slow

NAMES = ["a.jpg", "sub folder/b%20é.png", "./sub folder/../a.jpg"]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "sub folder").mkdir()
    for seed, name in enumerate(NAMES[:2]):
        picture(40, 30, seed).save(tmp_path / name)
    Image.fromarray(np.arange(1200, dtype=np.uint16).reshape(30, 40)).save(tmp_path / "mask.png")
    return tmp_path


def read(names, executor=None, **options):
    data = fl.sequence([{"image": name, "mask": "mask.png"} for name in names])
    decode = Decode(8, "random", masks=["mask"], **options)
    with fl.Loader(data.map(decode).batch(len(names)), workers=int(bool(executor)), executor=executor) as loader:
        (batch,) = loader
    return {name: value.tolist() for name, value in batch.items()}


@pytest.mark.parametrize("executor", [None, "thread", "process"])
def test_names_start_from_the_root(folder, s3, options, executor, monkeypatch):
    with monkeypatch.context() as patch:
        patch.chdir(folder)
        expected = read(NAMES)
    assert read([*NAMES[:2], str(folder / "a.jpg")], executor, root=folder) == expected
    assert read(NAMES, executor, root=s3.upload(folder), storage_options=options) == expected


def test_a_missing_file_or_object_is_a_bad_record(folder, s3, options):
    for place in {"root": folder}, {"root": s3.upload(folder), "storage_options": options}:
        with pytest.raises(fl.DataError, match=r"record 1\b.*gone\.jpg"):
            read(["a.jpg", "gone.jpg"], **place)
    with pytest.raises(fl.DataError, match="no such folder"):
        Decode(8, root=folder / "gone")


def test_credentials_are_not_printed_or_in_a_key(folder, s3, options):
    decode = Decode(8, root=s3.upload(folder), storage_options=options)
    assert SECRET in str(options)
    assert SECRET not in f"{decode} {fl.sequence([]).map(decode)} {decode._operation().identity}"


@pytest.mark.parametrize("wrap", [lambda decode: decode, lambda decode: lambda name: decode(name)])
def test_a_cache_is_found_again_with_other_credentials_but_not_at_another_endpoint(folder, s3, options, cache, wrap):
    url = s3.upload(folder)

    def caches_after(options):
        fl.sequence(NAMES).map(wrap(Decode(8, root=url, storage_options=options))).cache(version="1", workers=0)[0]
        return len(list(cache.glob("caches/*/summary.arrays")))

    assert caches_after(options) == caches_after(options | {"session_token": "renewed"}) == 1
    with Proxy(s3.endpoint) as other:
        assert caches_after(s3.options(other)) == 2


def test_a_changed_copy_keeps_the_storage_options(folder, s3, options):
    decode = Decode(8, root=s3.upload(folder), storage_options=options)
    small = dataclasses.replace(decode, size=4)
    assert small.root == decode.root
    assert small._operation().root is decode._operation().root
    assert small("a.jpg").shape == (3, 4, 4)


@pytest.mark.parametrize(("status", "message"), [(403, "access is refused"), (503, "still failing")])
def test_a_failing_request_is_no_bad_record(folder, s3, proxy, options, status, message):
    decode = Decode(8, root=s3.upload(folder), storage_options=options)
    proxy.faults.append(Fault(status, float("inf"), lambda request: request.path.endswith("a.jpg")))
    with pytest.raises(OSError, match=message):
        fl.sequence(NAMES).map(decode).skip_errors()[0]


def test_a_cache_warns_that_it_does_not_notice_changed_images(folder):
    (folder / "names.jsonl").write_text('{"image": "a.jpg"}\n')
    data = fl.jsonl(folder / "names.jsonl").map(Decode(8, root=folder))
    with pytest.warns(UserWarning, match="(?s)will not notice a change: the files under .* by Decode.*version="):
        data.cache(workers=0)[0]
