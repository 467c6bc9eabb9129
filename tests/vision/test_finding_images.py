"""Where an image is not found, the error names a way that works."""

import io
import re

import pytest
from PIL import Image

import feedline as fl
from feedline.vision import Decode
from tests.cli.data import write_tar


def encoded(format, red):
    Image.new("RGB", (8, 8), (red, 0, 0)).save(file := io.BytesIO(), format)
    return file.getvalue()


def reds(data):
    return [round(pixels[0].mean() / 100) for pixels in data.batch(len(data))[0]["image"]]


@pytest.mark.parametrize("key", ["image", "jpg", "png"])
def test_a_tar_of_two_formats(tmp_path, key):
    write_tar(tmp_path / "0.tar", {"0.jpg": encoded("JPEG", 100), "1.png": encoded("PNG", 200), "1.txt": b""})
    data = fl.tar(tmp_path / "0.tar")
    with pytest.raises(fl.DataError, match=re.escape('rename(jpg="image", png="image")')):
        reds(data.map(Decode(4, key=key)))
    assert reds(data.rename(jpg="image", png="image").select("image").map(Decode(4))) == [1, 2]


@pytest.mark.parametrize("record", [{"jpg": 1, "png": 2}, {"gif": 1}])
def test_a_record_must_have_just_one_of_the_fields_that_get_one_name(record):
    data = fl.sequence([{"png": 3, "n": 4}, record]).rename(jpg="image", png="image")
    assert data[0] == {"image": 3, "n": 4}
    with pytest.raises(fl.DataError, match=r"record 1: .* needs just one of \['jpg', 'png'\]"):
        data[1]


def test_fields_that_get_one_name_can_be_planned_by():
    records = [{"a": 0, "b": None}, {"c": 1, "b": None}] * 2
    data = fl.sequence(records).rename(a="kind", c="kind").batch(2, group_by="kind")
    assert sorted(batch["kind"].tolist() for batch in data) == [[0, 0], [1, 1]]


def test_names_in_a_file_beside_the_images(tmp_path):
    (tmp_path / "0.jpg").write_bytes(encoded("JPEG", 100))
    (tmp_path / "metadata.jsonl").write_text('{"file_name": "0.jpg"}\n')
    data = fl.jsonl(tmp_path / "metadata.jsonl").rename(file_name="image")
    for root in None, tmp_path.parent:
        with pytest.raises(fl.DataError, match=r"metadata\.jsonl, line 1: cannot open .*\n.*root="):
            reds(data.map(Decode(4, root=root)))
    assert reds(data.map(Decode(4, root=tmp_path))) == [1]


@pytest.mark.parametrize("size", [4, [(4, 8), (8, 4)]])
@pytest.mark.parametrize("content", [None, b"", b"text", encoded("PNG", 100)[:30], encoded("JPEG", 100)[:200]])
def test_a_bad_image_is_named_once_beside_its_line(tmp_path, size, content):
    if content is not None:
        (tmp_path / "bad.jpg").write_bytes(content)
    (tmp_path / "metadata.jsonl").write_text('{"image": "bad.jpg"}\n')
    with pytest.raises(fl.DataError, match=r"metadata\.jsonl, line 1: ") as error:
        fl.jsonl(tmp_path / "metadata.jsonl").map(Decode(size, root=tmp_path))[0]
    assert str(error.value).count(str(tmp_path / "bad.jpg")) == 1


def test_a_list_of_ids(tmp_path):
    (tmp_path / "0.jpg").write_bytes(encoded("JPEG", 100))
    (tmp_path / "labels.csv").write_text("Id,Label\n0,1\n")
    with pytest.raises(fl.DataError, match="suffix="):
        reds(fl.file_list(tmp_path / "labels.csv").map(Decode(4)))
    assert reds(fl.file_list(tmp_path / "labels.csv", suffix=".jpg").map(Decode(4))) == [1]
