import pytest

from feedline._errors import DataError
from feedline._sources.image_folder import ImageFolder
from tests.sources.reading import column, records, write_files


def test_classes_are_numbered_in_sorted_order_empty_ones_included(tmp_path):
    write_files(tmp_path, "a-b/x.jpg", "a/x.jpg", "10/x.jpg", "9/notes.txt", "Z/deep/x.png")
    source = ImageFolder(tmp_path)
    assert source.classes == ["10", "9", "Z", "a", "a-b"]
    expected = {"10/x.jpg": 0, "Z/deep/x.png": 2, "a/x.jpg": 3, "a-b/x.jpg": 4}
    assert records(source) == [{"image": n.encode(), "label": label, "path": n} for n, label in expected.items()]


def test_only_the_images_and_all_of_them(tmp_path):
    junk = [".DS_Store", "cat/.DS_Store", "cat/._a.jpg", "cat/Thumbs.db", "__MACOSX/cat/a.jpg", "cover.jpg"]
    checkpoints = [".ipynb_checkpoints/a.jpg", "cat/.ipynb_checkpoints/a-checkpoint.jpg"]
    root = write_files(tmp_path / "data", "cat/a.jpg", "cat/A.JPG", "cat/B.HEIC", *junk, *checkpoints)
    elsewhere = write_files(tmp_path / "elsewhere", "d.webp")
    (root / "dog").symlink_to(elsewhere)
    (root / "cat/link.jpg").symlink_to(elsewhere / "d.webp")
    for name, target in {"cat/here": ".", "cat/up": "..", "all": ".", "cat/itself": "itself"}.items():
        (root / name).symlink_to(target)
    source = ImageFolder(root)
    assert source.classes == ["cat", "dog"]
    assert column(source, "path") == ["cat/A.JPG", "cat/B.HEIC", "cat/a.jpg", "cat/link.jpg", "dog/d.webp"]


def test_a_broken_link_is_reported_and_not_dropped(tmp_path):
    write_files(tmp_path, "cat/a.jpg")
    (tmp_path / "cat/b.jpg").symlink_to("gone.jpg")
    with pytest.raises(DataError, match=r"cat/b\.jpg"):
        records(ImageFolder(tmp_path, classes=["cat"]))


@pytest.mark.parametrize(
    ("name", "message"),
    [("x", "no such folder"), ("data", "not a folder"), ("data/a.jpg", "no class folders"), ("data/a/b", "no images")],
)
def test_a_folder_without_classes_of_images_is_reported(tmp_path, name, message):
    with pytest.raises(DataError, match=message):
        ImageFolder(write_files(tmp_path, name) / "data")


def test_a_broken_link_to_a_class_does_not_shift_the_labels(tmp_path):
    root = write_files(tmp_path / "data", "ant/a.jpg", "cat/a.jpg")
    (root / "bee").symlink_to(write_files(tmp_path / "disk", "a.jpg"))
    assert ImageFolder(root).classes == ["ant", "bee", "cat"]
    (tmp_path / "disk").rename(tmp_path / "unmounted")
    with pytest.raises(DataError, match="bee: a broken link"):
        ImageFolder(root)
