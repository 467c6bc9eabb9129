"""COCO files, lists of classes in words, and folders with `classes=`, in a bucket."""

import json
import math

import pytest

import feedline as fl
from tests.remote.servers import Fault
from tests.sources.reading import write_files
from tests.sources.test_coco import CONTENT, expected, plain

pytestmark = pytest.mark.slow


def test_a_bucket_gives_the_records_of_a_disk(tmp_path, s3, options):
    write_files(tmp_path, *(f"val/b/{image['file_name']}" for image in CONTENT["images"]))
    (tmp_path / "instances.json").write_text(json.dumps(CONTENT))
    (tmp_path / "labels.csv").write_text("id,breed\nempty,pug\na,dingo\n")
    (tmp_path / "swapped.csv").write_text("breed,id\nx,empty\ny,a\n")
    url, remote = s3.upload(tmp_path), {"storage_options": options}

    for annotations, root in [(url, url), (url, tmp_path), (tmp_path, url)]:
        data = fl.coco(f"{annotations}/instances.json", f"{root}/val/b", **remote)
        assert plain(data) == expected(CONTENT, tmp_path / "val/b")
    listed = fl.file_list(f"{url}/labels.csv", f"{url}/val/b", suffix=".png", classes="sorted", **remote)
    assert [(each["image"], each["label"]) for each in listed] == [(b"val/b/empty.png", 1), (b"val/b/a.png", 0)]
    with pytest.raises(fl.DataError, match="labels seem to come before"):
        fl.file_list(f"{url}/swapped.csv", f"{url}/val/b", suffix=".png", classes="sorted", **remote)
    assert [each["label"] for each in fl.image_folder(f"{url}/val", classes=["a", "b"], **remote)] == [1, 1, 1]
    with pytest.warns(UserWarning, match="all its images are in b/"):
        fl.image_folder(f"{url}/val", **remote)


def test_a_list_is_checked_under_a_policy_that_refuses_missing_keys(tmp_path, s3, proxy, options):
    write_files(tmp_path, "train/a.png", "train/b.png")
    (tmp_path / "labels.csv").write_text("id,breed\ngone,pug\na,dingo\n")
    (tmp_path / "swapped.csv").write_text("breed,id\npug,a\ndingo,b\n")
    url, listed = s3.upload(tmp_path), {"suffix": ".png", "classes": "sorted", "storage_options": options}
    missing = ("/gone.png", "/pug.png", "/dingo.png")
    proxy.faults.append(Fault(403, math.inf, lambda request: request.path.endswith(missing), code="AccessDenied"))

    assert fl.file_list(f"{url}/labels.csv", f"{url}/train", **listed)[1]["image"] == b"train/a.png"
    with pytest.raises(fl.DataError, match="labels seem to come before"):
        fl.file_list(f"{url}/swapped.csv", f"{url}/train", **listed)
