"""How an error names the image, sound or video that a record points to."""

import json

import pytest

import feedline as fl
from feedline import audio
from feedline.video import Clip
from feedline.vision import Decode
from tests.remote.servers import Server
from tests.vision.images import picture

pytestmark = pytest.mark.slow

each_medium = pytest.mark.parametrize(
    "decoder",
    [
        lambda **options: Decode(8, key="file", **options),
        lambda **options: Decode([(8, 8), (8, 16)], key="file", **options),
        lambda **options: audio.Decode(16000, key="file", **options),
        lambda **options: Clip(2, Decode(8), key="file", **options),
    ],
    ids=["image", "buckets", "sound", "video"],
)


def manifest(folder, **record):
    (folder / "names.jsonl").write_text(json.dumps(record) + "\n")
    return fl.jsonl(folder / "names.jsonl")


@each_medium
def test_a_damaged_object_is_named(tmp_path, s3, options, decoder):
    (tmp_path / "damaged").write_bytes(b"no media")
    url = s3.upload(tmp_path)
    with pytest.raises(fl.DataError, match=f"line 1: {url}/damaged: "):
        manifest(tmp_path, file="damaged").map(decoder(root=url, storage_options=options))[0]


def test_a_damaged_mask_is_named(tmp_path, s3, options):
    picture(8, 8).save(tmp_path / "a.png")
    (tmp_path / "mask.png").write_bytes(b"no image")
    for root, more in (tmp_path, {}), (s3.upload(tmp_path), {"storage_options": options}):
        with pytest.raises(fl.DataError, match=f"line 1: the mask 'mask': {root}/mask.png cannot be used"):
            manifest(tmp_path, image="a.png", mask="mask.png").map(Decode(8, masks=["mask"], root=root, **more))[0]


@each_medium
def test_a_url_in_a_record_is_not_fetched_and_loses_its_credentials(tmp_path, decoder):
    with Server() as server:
        shown = f"{server.endpoint}/a.jpg"
        url = f"{shown.replace('://', '://user:SECRET@')}?signature=SECRET"
        for root in None, tmp_path, server.endpoint:
            with pytest.raises(fl.DataError, match=f"(?s)line 1: .*{shown}.*No URL in a record is fetched") as error:
                manifest(tmp_path, file=url).map(decoder(root=root))[0]
            assert "SECRET" not in str(error.value)
        with pytest.raises(fl.DataError, match=f"^{shown}: "):
            decoder()({"file": b"no media", "path": url})
        assert not server.log
