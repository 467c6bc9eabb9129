import gzip
import io
import tarfile

import pytest
import zstandard

import feedline as fl
from tests.sources.reading import assert_reads, write_files, written

pytestmark = pytest.mark.usefixtures("settled")

NAMES = ["v1.2/a.jpg", "v1.2/a.seg.png", "v1.2/README", "./b.JPG", "./b.cls", "__meta__/c.txt", "../up.txt"]
NAMES += ["/root.txt", "é" * 80 + ".jpg", "é" * 80 + ".txt", "v1.2/a.txt"]


def archive(names=NAMES, format=tarfile.PAX_FORMAT):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", format=format) as tar:
        for name in names:
            member = tarfile.TarInfo(name)
            member.size = len(data := name.encode() * 20)
            tar.addfile(member, io.BytesIO(data))
            link = tarfile.TarInfo("link.jpg")
            link.type, link.linkname = tarfile.SYMTYPE, name
            tar.addfile(link)
    return file.getvalue()


def by_webdataset(path):
    from webdataset.tariterators import group_by_keys, tar_file_expander

    with path.open("rb") as stream:
        samples = list(group_by_keys(tar_file_expander([{"url": "", "stream": stream}])))
    return [{key: value for key, value in sample.items() if key != "__url__"} for sample in samples]


@pytest.mark.slow
@pytest.mark.parametrize("format", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
@pytest.mark.parametrize("pack", [bytes, gzip.compress, zstandard.compress])
def test_records_equal_webdatasets(tmp_path, format, pack):
    expected = by_webdataset(written(tmp_path, archive(format=format), "plain"))
    assert_reads(fl.tar(written(tmp_path, pack(archive(format=format)))), expected)


@pytest.mark.slow
def test_a_real_shard_equals_webdatasets(real_data):
    assert_reads(fl.tar(real_data / "formats/tar"), by_webdataset(real_data / "formats/tar/sample.tgz"))


def test_keys_and_places_and_nothing_is_extracted(tmp_path):
    data = fl.tar(path := written(tmp_path, archive()))
    assert [record["__key__"] for record in data] == ["v1.2/a", "./b", "../up", "/root", "é" * 80, "v1.2/a"]
    assert list(data[0]) == ["__key__", "jpg", "seg.png"]
    assert data.source.locate(4) == f"{path}, member {'é' * 80}.jpg"
    assert list(tmp_path.iterdir()) == [path]


def test_joined_archives_are_whole_and_the_litter_of_macos_splits_no_record(tmp_path):
    data = archive(["d/._a.jpg", "d/a.jpg", "d/._a.cls", "d/a.cls"]) + archive([]) + archive(["b.jpg"])
    assert [list(record)[1:] for record in fl.tar(written(tmp_path, data))] == [["jpg", "cls"], ["jpg"]]


def test_a_record_that_spans_joined_archives_keeps_all_its_fields(tmp_path):
    joined = written(tmp_path, archive(["a.jpg"]) + archive(["a.cls"]))
    assert list(fl.tar(joined)) == [{"__key__": "a", "jpg": b"a.jpg" * 20, "cls": b"a.cls" * 20}]


def test_the_litter_of_windows_is_no_record_and_splits_none(tmp_path):
    data = archive(["d/a.jpg", "d/Thumbs.db", "d/a.jpg:Zone.Identifier", "d/a.cls", "d/desktop.ini"])
    assert [list(record)[1:] for record in fl.tar(written(tmp_path, data))] == [["jpg", "cls"]]


def test_a_hard_link_is_a_bad_record_and_not_a_lost_field(tmp_path):
    write_files(tmp_path, "a.jpg", "b.cls")
    (tmp_path / "b.jpg").hardlink_to(tmp_path / "a.jpg")
    with tarfile.open(tmp_path / "data", "w") as tar:
        for name in ("a.jpg", "b.cls", "b.jpg"):
            tar.add(tmp_path / name, name)
    data = fl.tar(tmp_path / "data")
    assert data[0] == {"__key__": "a", "jpg": b"a.jpg"}
    with pytest.raises(fl.DataError, match=r"(?s)'b\.jpg' is a hard link.*--hard-dereference"):
        data[1]


def test_scattered_members_get_one_warning_and_keys_that_start_again_get_none(tmp_path, caplog):
    assert len(fl.tar(written(tmp_path, archive(["a.jpg", "b.jpg"]) * 2, "joined"))) == 4
    assert not caplog.text
    assert len(fl.tar(written(tmp_path, archive(["a.jpg", "b.jpg", "a.cls", "b.cls"])))) == 4
    assert caplog.text.count("--sort=name") == 1


def test_an_archive_with_no_members_is_empty(tmp_path):
    assert len(fl.tar(written(tmp_path, archive([])))) == 0


def test_a_member_twice_is_one_bad_record(tmp_path):
    data = fl.tar(written(tmp_path, archive(["a.jpg", "a.JPG", "b.jpg"])))
    with pytest.raises(fl.DataError, match=r"member a\.jpg: 'a\.JPG' is in the record twice"):
        data[0]
    assert [record["__key__"] for record in data.skip_errors()] == ["b", "b"]


WHOLE = archive(["a.jpg", "b.jpg"])


@pytest.mark.parametrize(
    "data",
    [b"", b"text\n" * 200, WHOLE[:600], WHOLE[:1536], WHOLE[:1600], WHOLE[:1536] + b"x" + WHOLE[1537:]],
    ids=["empty", "text", "in data", "between members", "in a header", "bad checksum"],
)
def test_damage_is_never_taken_for_the_end(tmp_path, data):
    with pytest.raises(fl.DataError, match=r"data: (the file is empty|not a tar file|the tar file is damaged)"):
        len(fl.tar(written(tmp_path, data)))


def test_a_huge_header_is_refused_unread(tmp_path):
    with pytest.raises(fl.DataError, match="a header is larger than the limit"):
        len(fl.tar(written(tmp_path, archive(["a.jpg", "b" * (1 << 20)]))))


def test_a_backslash_ends_a_folders_name_too(tmp_path):
    path = written(tmp_path, archive(["v1.2\\a.jpg", "v1.2\\a.cls", "v1.2\\Thumbs.db", "v1.2\\b.jpg"]))
    assert [(record.pop("__key__"), *record) for record in fl.tar(path)] == [
        ("v1.2\\a", "jpg", "cls"),
        ("v1.2\\b", "jpg"),
    ]


def test_a_negative_size_that_leads_back_to_the_start_is_not_taken_for_the_end(tmp_path):
    member = tarfile.TarInfo("a.jpg")
    member.size = -512
    with pytest.raises(fl.DataError, match="size is negative"):
        len(fl.tar(written(tmp_path, member.tobuf(tarfile.GNU_FORMAT) + archive())))
