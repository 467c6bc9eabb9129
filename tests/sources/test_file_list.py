import csv
import gzip
import io
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl
from feedline._errors import DataError
from feedline._sources.file_list import FileList
from feedline._storage import text
from tests.sources.reading import column, records, write_files

ROWS = [("cats/a.jpg", 0), ("dogs/café au lait.jpg", 999), ("b 2.png", -1), ("#1.jpg", 2**40)]


def lines(template="{} {}\n"):
    return "".join(template.format(*row) for row in ROWS)


def parse(folder, content):
    path = folder / "list.txt"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    source = FileList(path)
    return list(zip(column(source, "path"), column(source, "label"), strict=True))


FORMS = {
    "clean": lines(),
    "no last line end": lines().rstrip(),
    "byte-order mark": lines().encode("utf-8-sig"),
    "joined files with marks": lines("\ufeff{} {}\n"),
    "CRLF": lines("{} {}\r\n"),
    "CR": lines("{} {}\r"),
    "Ctrl-Z": lines() + "\x1a",
    "blank lines": lines("\n \t\n{} {}\n,,\n"),
    "comments": lines("# made in 2024\n{} {}\n#\n"),
    "aligned": lines("  {:30} {:>15}  \n"),
    "tabs": lines("{}\t{}\n"),
    "commas": lines("{},{}\n"),
    "commas and spaces": lines("{} , {}\n"),
    "semicolons": "sep=;\n" + lines("{};{};;\n"),
    "bars": lines("{}|{}\n"),
    "quoted": lines('"{}","{}"\n'),
    "float labels": lines("{},{}.0\n"),
    "signs and zeros": lines("{} {:+05}\n"),
    "backslashes": lines().replace("/", "\\"),
    "header": "File name\tClass ID\n" + lines(),
    "quoted header after a mark": '\ufeff\n"path","label"\n' + lines("{},{}\n"),
    "header with ids": "photo_id,synset_id\n" + lines("{},{}\n"),
    "PowerShell": '#TYPE Selected.System.IO.FileInfo\r\n"Name","Label"\r\n' + lines('"{}","{}"\r\n'),
    "aligned columns": "label     path\n" + lines('{1:<9} "{0}"\n'),
    "Ctrl-Z after further columns": "label,path\n" + lines('{1},"{0}"\n').rstrip() + "\x1a",
    "label first": "label,filename\n" + lines("{1},{0}\n"),
    "pandas index": "\tpath\tlabel\n" + lines("7\t{}\t{}\n"),
    "further columns": "id,image_path,note,class_id,top5\n" + lines('7,{},"a, b",{},\n'),
    **{name: lines("{}\t{}\r\n").encode(name) for name in ["utf-16", "utf-16-le", "utf-16-be", "utf-32"]},
}


@pytest.mark.parametrize("form", FORMS)
def test_every_usual_form_gives_the_clean_records(tmp_path, form):
    assert parse(tmp_path, FORMS[form]) == ROWS


@pytest.mark.parametrize("size", [1, 7, 40])
@pytest.mark.parametrize("form", ["blank lines", "CRLF", "pandas index"])
def test_chunk_edges_change_nothing(tmp_path, monkeypatch, form, size):
    monkeypatch.setattr(text, "_CHUNK_CHARACTERS", size)
    assert parse(tmp_path, FORMS[form]) == ROWS
    with pytest.raises(DataError, match=f"line {len(FORMS[form].splitlines()) + 1}: `oops`"):
        parse(tmp_path, FORMS[form] + "oops")


@given(
    rows=st.lists(st.tuples(st.text('a1é猫 ,;|"-.', min_size=1), st.integers(-(10**17), 10**17)), min_size=1),
    delimiter=st.sampled_from(",;\t| "),
)
@pytest.mark.slow
def test_reads_what_the_csv_module_writes(tmp_path_factory, rows, delimiter):
    content = io.StringIO()
    csv.writer(content, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    assert parse(tmp_path_factory.mktemp("csv"), content.getvalue()) == rows


@pytest.mark.parametrize("position", [0, 2, 4])
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("a.jpg", "not a name and a label"),
        ("a.jpg,", "not a name and a label"),
        ("image.jpg cat", "does not end in a label"),
        ("img_001 cat", "does not end in a label"),
        ("a.jpg 1.5", "does not end in a label"),
        ("a.jpg 1.000", "does not end in a label"),
        ("a.jpg " + "9" * 19, "does not end in a label"),
        ("a.jpg 1 2", "not just one name"),
        ("a.jpg;1,5", "not just one name"),
        ("a.jpg 1,000", "not just one name"),
        ("a.jpg cat 3", "not just one name"),
        ("0,a.jpg,3", "not just one name"),
        (",3", "not just one name"),
        ('"a.jpg 3', "unclosed quote"),
        ("C:\\data\\a.jpg 3", "Windows drive"),
        pytest.param("a" * 9000 + " 1", "limit of 8192 bytes", id="long"),
    ],
)
def test_a_malformed_line_is_named_wherever_it_is(tmp_path, line, cause, position):
    content = lines().splitlines()
    content.insert(position, line)
    with pytest.raises(DataError, match=rf"list\.txt, line {position + 1}: .*{cause}.*\n."):
        parse(tmp_path, "\n".join(content))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "names no files"),
        ("path,label\n\n", "names no files"),
        ("Survey 2024\n" + lines(), "line 1: .* a title or a total"),
        (lines() + "Total,51\n", "line 5: .* a title or a total"),
        ("id,path,label\n0,a.jpg,1\nb.jpg,1\n", "line 3: .* the header's columns"),
        ("\x1b[2J\n", r"`\\x1b\[2J`"),
        (gzip.compress(lines().encode(), mtime=0), "not a text file"),
        (lines().encode("utf-16")[:-1], "not valid UTF-16"),
    ],
    ids=["empty", "only a header", "title", "total", "ragged", "control characters", "gzip", "half a character"],
)
def test_a_bad_list_names_its_cause(tmp_path, content, message):
    with pytest.raises(DataError, match=message):
        parse(tmp_path, content)


def test_names_need_no_extension(tmp_path):
    assert parse(tmp_path, "image 0\n17 1\nscan 3\t2\n") == [("image", 0), ("17", 1), ("scan 3", 2)]


def test_a_code_page_is_asked_for_and_not_guessed(tmp_path):
    with pytest.raises(DataError, match=r"(?s)line 2: not valid UTF-8.*encoding="):
        parse(tmp_path, lines().encode("cp1252"))
    assert fl.file_list(tmp_path / "list.txt", encoding="cp1252").source.locate(1) == str(tmp_path / ROWS[1][0])


def test_an_encoding_is_checked_at_the_call_and_needs_no_mark(tmp_path):
    (path := tmp_path / "list.txt").write_bytes(lines().encode("utf-16-be"))
    assert column(FileList(path, encoding="utf-16"), "path") == [name for name, _ in ROWS]
    with pytest.raises(ValueError, match="encoding must name"):
        fl.file_list(path, encoding="ansi-ish")


def test_names_start_from_the_root_unless_absolute(tmp_path):
    write_files(tmp_path, "a.jpg", "other/a.jpg", "far.jpg")
    (tmp_path / "list.txt").write_text(f"a.jpg 999\n{tmp_path}/far.jpg 1\n")
    far = {"image": b"far.jpg", "label": 1, "path": f"{tmp_path}/far.jpg"}
    assert records(FileList(tmp_path / "list.txt")) == [{"image": b"a.jpg", "label": 999, "path": "a.jpg"}, far]
    assert column(FileList(tmp_path / "list.txt", tmp_path / "other"), "image") == [b"other/a.jpg", b"far.jpg"]


def test_a_missing_image_is_reported_only_when_read(tmp_path):
    (tmp_path / "list.txt").write_text("gone.jpg 0\n")
    source = FileList(tmp_path / "list.txt")
    with pytest.raises(DataError, match=f"{tmp_path}/gone.jpg"):
        records(source)


def test_wrong_paths_are_reported_at_the_call(tmp_path):
    (tmp_path / "list.txt").write_text(lines())
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(DataError, match="no such file"):
        FileList(tmp_path / "nothing.txt")
    with pytest.raises(DataError, match="not a regular file"):
        FileList(tmp_path / "pipe")
    with pytest.raises(DataError, match="root="):
        FileList(tmp_path / "list.txt", tmp_path / "nowhere")


def test_a_name_that_is_a_url_is_refused_unquoted_and_another_column_may_be_one(tmp_path):
    with pytest.raises(DataError, match=r"line 2: the name is a URL\.\n.*root=") as raised:
        parse(tmp_path, "a.jpg 0\nhttp://me:SECRET@127.0.0.1/b.jpg?sig=SECRET 1\n")
    assert "SECRET" not in str(raised.value)
    assert len(parse(tmp_path, "url,path,label\nhttp://127.0.0.1/a,a.jpg,0\n")) == 1
