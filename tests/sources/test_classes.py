"""`classes=` on folders and lists, the other options of lists, and folders that hold no classes."""

import csv
import io
import pickle
import random
import warnings

import numpy as np
import pytest

import feedline as fl
from feedline._sources.class_folder import ClassFolder
from feedline._storage import text
from tests.sources.reading import column, records, write_files, written

pytestmark = pytest.mark.usefixtures("settled")

CLASSES = ["pug", "boston bull", "dingo"]
ROWS = [("0a1", "dingo"), ("0b2", "boston bull"), ("77", "dingo"), ("img_x", "pug")]


def pairs(data):
    return list(zip(column(data.source, "path"), column(data.source, "label"), strict=True))


def lines(template="{},{}\n"):
    return "".join(template.format(*row) for row in ROWS)


def test_a_folder_that_lacks_a_class_keeps_the_labels_of_another(tmp_path):
    write_files(tmp_path, *(f"train/{name}/0.jpg" for name in "abc"), "val/a/0.jpg", "val/c/0.jpg")
    train = fl.image_folder(tmp_path / "train")
    assert pairs(fl.image_folder(tmp_path / "val")) == [("a/0.jpg", 0), ("c/0.jpg", 1)]
    val = fl.image_folder(tmp_path / "val", classes=train.source.classes)
    assert pairs(val) == pairs(pickle.loads(pickle.dumps(val))) == [("a/0.jpg", 0), ("c/0.jpg", 2)]
    assert fl.concat([train, val]).source.classes == ["a", "b", "c"]


def test_classes_change_a_folders_fingerprint_only_with_its_labels(tmp_path):
    write_files(tmp_path, "2/a.jpg", "10/a.jpg")
    plain, same, numbered = (fl.image_folder(tmp_path, classes=each) for each in (None, ["10", "2"], range(11)))
    assert pairs(numbered) == [("10/a.jpg", 10), ("2/a.jpg", 2)]
    assert plain.source.fingerprint() == same.source.fingerprint() != numbered.source.fingerprint()


def test_a_folder_outside_the_classes_is_refused_if_it_holds_images(tmp_path):
    write_files(tmp_path, "a/0.jpg", "b/0.jpg", "notes/0.txt")
    assert len(fl.image_folder(tmp_path, classes=np.array(["b", "a"]))) == 2
    with pytest.raises(fl.DataError, match="/b: this folder holds images, and is not in classes="):
        fl.image_folder(tmp_path, classes=["a"])


@pytest.mark.parametrize("classes", ["cat", {"a", "b"}, {"a": 1, "b": 0}, 2, [], ["a", "a"], ["a", None]])
def test_classes_that_fix_no_numbering_are_refused(tmp_path, classes):
    with pytest.raises((TypeError, ValueError), match=r"^classes "):
        fl.image_folder(tmp_path, classes=classes)


@pytest.mark.parametrize(
    ("folders", "warning"),
    [
        ("images", "all its images are in images/"),
        ("train/cat val/cat", "train/, val/ were taken for classes"),
        ("train2017 val2017 extra", "train2017/, val2017/ were"),
        ("seg_train seg_test seg_pred", "seg_test/, seg_train/ were"),
        ("images masks", "images/, masks/ were"),
        ("car train", None),
        ("bullet_train steam_train", None),
        ("cat_images dog_images", None),
        ("0 1", None),
        ("bus car plane test train", None),
    ],
)
def test_a_level_of_folders_that_holds_no_classes_warns(tmp_path, folders, warning):
    write_files(tmp_path, "labels/0.txt", *(f"{name}/0.jpg" for name in folders.split()))
    for _ in range(2):  # The second time, the listing is there already.
        with warnings.catch_warnings(record=True, action="always") as caught:
            data = fl.image_folder(tmp_path)
        assert [warning in str(each.message) for each in caught] == [True] * bool(warning)
    with warnings.catch_warnings(action="error"):
        assert pairs(fl.image_folder(tmp_path, classes=data.source.classes)) == pairs(data)


class Notes(ClassFolder):
    tag, field, suffixes, noun, may_be_flat = "Notes", "note", (".txt",), "notes", True


def test_another_kind_of_folder_may_have_no_labels(tmp_path):
    write_files(tmp_path, "deep/a/1.txt", "deep/b/22.txt", "flat/1.txt", "flat/covers/1.jpg")
    assert records(Notes(tmp_path / "deep"))[1] == {
        "note": b"deep/b/22.txt",
        "label": 1,
        "path": "b/22.txt",
    }
    assert records(Notes(tmp_path / "flat")) == [{"note": b"flat/1.txt", "path": "1.txt"}]


FORMS = {
    "Kaggle": "id,breed\n" + lines(),
    "capitals": "Id,Label\r\n" + lines("{},{}\r\n"),
    "no header": lines(),
    "quoted": '"id";"breed"\n' + lines('"{}";"{}"\n'),
    "padded": lines("{} ,  {}  ,,\n"),
    "tabs": lines("{}\t{}\n"),
    "spaces": lines('{}   "{}"\n'),
    "further columns": "label,note,path\n" + lines('{1},"a, b",{0}\n'),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("classes", [CLASSES, "sorted"], ids=["named", "sorted"])
def test_a_list_may_name_its_classes_and_leave_out_extensions(tmp_path, monkeypatch, form, classes):
    monkeypatch.setattr(text, "_CHUNK_CHARACTERS", 25)
    data = fl.file_list(written(tmp_path, FORMS[form]), suffix=".jpg", classes=classes)
    names = sorted(CLASSES) if classes == "sorted" else classes
    assert data.source.classes == names
    assert pairs(data) == [(f"{name}.jpg", names.index(word)) for name, word in ROWS]


@pytest.mark.parametrize("delimiter", ",;\t| ")
def test_words_are_read_as_the_csv_module_writes_them(tmp_path, delimiter):
    rng = random.Random(delimiter)
    rows = [["".join(rng.choices('a1é ,;|"-', k=rng.randint(1, 5))) for _ in "ab"] for _ in range(200)]
    csv.writer(content := io.StringIO(), delimiter=delimiter, quoting=csv.QUOTE_ALL).writerows([["id", "x"], *rows])
    data = fl.file_list(written(tmp_path, content.getvalue()), classes="sorted", columns=["id", "x"])
    assert [[name, data.source.classes[label]] for name, label in pairs(data)] == rows


@pytest.mark.parametrize("delimiter", ";| ")
def test_the_header_tells_the_separator_where_classes_hold_another(tmp_path, delimiter):
    path = written(tmp_path, "id;breed\na;tench,Tinca\nb;shark,white\n".replace(";", delimiter))
    for columns in [["id", "breed"], None][: 1 if delimiter == " " else 2]:
        data = fl.file_list(path, classes="sorted", columns=columns)
        assert (pairs(data), data.source.classes) == ([("a", 1), ("b", 0)], ["shark,white", "tench,Tinca"])


def test_a_first_line_that_ends_in_a_class_is_no_header(tmp_path):
    path = written(tmp_path, "img_a pug\nimg_b pug\n")
    assert len(fl.file_list(path, classes=CLASSES)) == len(fl.file_list(path, classes="sorted")) == 2


def test_labels_may_stay_numbers_unless_a_class_is_named_by_one(tmp_path):
    path = written(tmp_path, "Id,Label\na,2\nb,1.0\n")
    named, plain = fl.file_list(path, classes=CLASSES), fl.file_list(path)
    assert pairs(named) == [("a", 2), ("b", 1)]
    assert named.source.fingerprint() == plain.source.fingerprint()
    assert not hasattr(plain.source, "classes")
    assert pairs(fl.file_list(written(tmp_path, "a 2\nb 1\n", "other"), classes=[1, 2])) == [("a", 1), ("b", 0)]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a.jpg,pug\nb.jpg,Pug\n", {}, "line 2: .* ends in `Pug`, which is not in classes="),
        ("a.jpg,pug\nb.jpg,3\n", {}, "line 2: .* no label from 0 to 2"),
        ("a.jpg,1\nb.jpg,0\n", {"classes": [1, 2]}, "line 2: .* ends in `0`, which is not in classes=\\."),
        ("a.jpg,pug\nb.jpg,pug,pug\n", {}, "line 2: `b.jpg,pug,pug` is not just one name"),
        ("a.jpg,pug\nb.jpg,\n", {"classes": "sorted"}, "line 2: `b.jpg` is not just one name"),
        ("a.jpg boston bull\n", {"classes": "sorted"}, "line 1: `a.jpg boston bull` is not just one name"),
        ("a.jpg,pug\nTotal,51\n", {"classes": "sorted"}, "line 2: `Total,51` looks like a title"),
        ("photo,species\n1,pug\n", {"classes": "sorted"}, "(?s)line 1: .* a header or a record.*columns="),
        ("id,breed\n1,pug\n", {"classes": None}, '(?s)line 2: .* does not end in a label.*classes="sorted"'),
        ("id\n1\n", {"classes": None}, "(?s)line 1: .* not a name and a label.*columns="),
        ("id,breed\n1,pug\n", {"columns": ["Id", "breed"]}, "line 1: `id,breed` is no header with"),
        ("id,breed\n", {"classes": "sorted"}, "names no files"),
    ],
)
def test_a_bad_list_names_its_line(tmp_path, content, options, message):
    with pytest.raises(fl.DataError, match=message):
        fl.file_list(written(tmp_path, content), **{"classes": CLASSES} | options)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("breed,id\npug,a\ndingo,b\n", {"classes": "sorted", "suffix": ".jpg"}),
        ("breed,id\npug,a.jpg\ndingo,b.jpg\n", {"classes": "sorted"}),
        ("breed,id\n1,70\n0,71\n", {"suffix": ".jpg"}),
    ],
)
def test_a_list_with_its_labels_first_is_refused_until_its_columns_are_named(tmp_path, content, options):
    write_files(tmp_path, "a.jpg", "b.jpg", "70.jpg", "71.jpg")
    path = written(tmp_path, content)
    for _ in range(2):  # The second time, the listing is there already.
        with pytest.raises(fl.DataError, match=r"(?s)labels seem to come before its names.*columns="):
            fl.file_list(path, **options)
    assert [record["label"] for record in fl.file_list(path, columns=["id", "breed"], **options)] == [1, 0]


def test_a_missing_first_image_is_only_a_bad_record(tmp_path):
    write_files(tmp_path, "0.jpg", "1.jpg")
    assert pairs(fl.file_list(written(tmp_path, "id,y\n9,0\n0,1\n"), suffix=".jpg")) == [("9.jpg", 0), ("0.jpg", 1)]


def test_columns_are_picked_by_name(tmp_path):
    path = written(tmp_path, 'species,"photo no",label\npug,1,7\ndingo,2,7\n')
    assert pairs(fl.file_list(path, columns=["photo no", "species"], classes=CLASSES)) == [("1", 0), ("2", 2)]


@pytest.mark.parametrize(
    "content",
    ["file id\na 1\n7\n", "n;file id\n0;a 1\n1;7\n", f"file id{',p' * 1000}\na 1{',0.5' * 1000}\n7{',0.5' * 1000}\n"],
    ids=["alone", "second", "sample submission"],
)
def test_a_list_may_have_no_labels(tmp_path, content):
    write_files(tmp_path, "a 1.png", "7.png")
    data = fl.file_list(written(tmp_path, content), suffix=".png", columns=["file id"])
    assert list(data) == [{"image": b"a 1.png", "path": "a 1.png"}, {"image": b"7.png", "path": "7.png"}]


@pytest.mark.parametrize(
    "options", [{"suffix": None}, {"columns": ["a", "b", "c"]}, {"classes": CLASSES, "columns": ["id"]}]
)
def test_bad_options_are_refused_at_the_call(tmp_path, options):
    with pytest.raises((TypeError, ValueError), match=f"^{next(iter(options))} "):
        fl.file_list(tmp_path / "list.txt", **options)
