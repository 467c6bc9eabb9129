"""Aspect buckets over images in a bucket."""

import pytest

import feedline as fl
from feedline.vision import Decode
from tests.groups.test_aspect_buckets import SIZES, write_photos
from tests.jobs import flat, run

pytestmark = pytest.mark.slow


def test_remote_images_take_the_steps_of_local_ones(tmp_path, s3, options):
    url = s3.upload(write_photos(tmp_path))
    names = fl.sequence([{"image": record["path"]} for record in fl.image_folder(tmp_path)])
    local, remote, by_name = (
        [(row["bucket"], row["image"]) for row in flat(run(data.shuffle().batch(6, group_by="bucket"), shards=2))]
        for data in (
            fl.image_folder(tmp_path).map(Decode(SIZES)),
            fl.image_folder(url, storage_options=options).map(Decode(SIZES)),
            names.map(Decode(SIZES, root=url, storage_options=options)),
        )
    )
    assert remote == by_name == local
