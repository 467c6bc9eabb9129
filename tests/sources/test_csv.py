import csv
import gzip
import io
import json
import random
import zipfile

import pytest

import feedline as fl
from tests.sources.reading import assert_reads, written

pytestmark = pytest.mark.usefixtures("settled")

ROWS = [
    {"id": "007", "text": 'café, "au lait"; ok', "score": "1,5"},
    {"id": "2", "text": "two\r\n\nlines\there", "score": ""},
    {"id": "3", "text": " NA ", "score": "2,5"},
]


def table(rows=ROWS, **dialect):
    writer = csv.DictWriter(file := io.StringIO(), list(rows[0]), **dialect)
    writer.writeheader()
    writer.writerows(rows)
    return file.getvalue()


FORMS = {
    "clean": table(),
    "LF, and none at the end": table(lineterminator="\n")[:-1],
    "semicolons": table(delimiter=";"),
    "tabs": table(delimiter="\t"),
    "all quoted": "\ufeff" + table(quoting=csv.QUOTE_ALL),
    "sep line": "\ufeffsep=:\r\n" + table(delimiter=":"),
    "title": "Reviews of 2024\r\n" + table(delimiter=";"),
    "padded title": "Reviews,,\r\nExported:,today,\r\n,,\r\n" + table(),
    "empty rows and cells": "\r\n" + table(lineterminator="|\r\n").replace("|", ",,") + ",,,,\r\n\r\n",
    "joined with cat": "\ufeff" + table(ROWS[:1]) + "\ufeff" + table(ROWS[1:]),
    "joined, with padded headers": (table(ROWS[:1]) + table(ROWS[1:])).replace(",text,score", ",text ,score,,"),
    "PowerShell": "#TYPE System.Management.Automation.PSCustomObject\r\n" + table(quoting=csv.QUOTE_ALL),
    "UTF-16": table(delimiter="\t").encode("utf-16"),
    "gzip": gzip.compress(table().encode()),
}


@pytest.mark.parametrize("form", FORMS)
def test_rows_equal_those_of_the_clean_file(tmp_path, form):
    assert_reads(fl.csv(written(tmp_path, FORMS[form])), ROWS)


@pytest.mark.parametrize("delimiter", ",;\t|")
def test_awkward_cells_survive_the_csv_modules_writer(tmp_path, delimiter):
    rng = random.Random(delimiter)
    rows = [{name: "x" + "".join(rng.choices('a",;\t|\n\r é', k=9)) for name in "abc"} for _ in range(200)]
    rows[150]["b"] = "long " * 40_000
    assert_reads(fl.csv(written(tmp_path, table(rows, delimiter=delimiter))), rows)


@pytest.mark.parametrize(
    ("data", "message", "options", "first"),
    [
        ("a,b\nx,é\n".encode("cp1252"), 'line 2: .*encoding="cp1252"', {"encoding": "cp1252"}, {"a": "x", "b": "é"}),
        (b"sep=\xa7\na\xa7b\n1\xa72\n", "line 1: .*encoding=", {"encoding": "cp1252"}, {"a": "1", "b": "2"}),
        ("a,b;c\n1,2;3\n", "both ',' and ';'.*delimiter=", {"delimiter": ";"}, {"a,b": "1,2", "c": "3"}),
        ("Notes\na,b\nx,y\n", "line 2: .*skip_lines=1", {"skip_lines": 1}, {"a": "x", "b": "y"}),
        ("1,2.5\n3,4\n", "line 1: .*no header.*names=", {"names": ["a", "b"]}, {"a": "1", "b": "2.5"}),
        ("x.jpg,0\ny.jpg,1\n", "line 1: .*no header.*names=", {"names": ["a", "b"]}, {"a": "x.jpg", "b": "0"}),
        ("5.1,3,iris\n4,2,iris\n", "no header.*names=", {"names": list("abc")}, {"a": "5.1", "b": "3", "c": "iris"}),
        ("age,18\nx,1\n", "line 1: .*skip_lines=0", {"skip_lines": 0}, {"age": "x", "18": "1"}),
        ("Notes \na,b\nx,y\n", "line 2: .*skip_lines=1", {"skip_lines": 1}, {"a": "x", "b": "y"}),
        ('"a":"b"\n1:2\n', "the header has .*delimiter=", {"delimiter": ":"}, {"a": "1", "b": "2"}),
        ("a,a\n1,2\n", "2 columns named 'a'", {"names": ["a", "b"], "skip_lines": 1}, {"a": "1", "b": "2"}),
        ('a\tb\n"Hi" he said\t1\n', "line 2: .*quote=None", {"quote": None}, {"a": '"Hi" he said', "b": "1"}),
        ("my text\nHi, you\nOh, no\n", "either could be the header", {"delimiter": "\t"}, {"my text": "Hi, you"}),
    ],
)
def test_an_ambiguous_file_gets_a_message_whose_option_works(tmp_path, data, message, options, first):
    path = written(tmp_path, data)
    with pytest.raises(fl.DataError, match=f"(?s){message}"):
        list(fl.csv(path))
    assert fl.csv(path, **options)[0] == first


@pytest.mark.parametrize("header", ["0,1", ",0", "id,0,1,2", "country,2010,2020"])
def test_columns_may_be_numbered_or_named_by_years(tmp_path, header):
    names = header.split(",")
    assert list(fl.csv(written(tmp_path, f"{header}\n{','.join('1' * len(names))}\n"))) == [dict.fromkeys(names, "1")]


def test_a_table_inside_a_quoted_cell_does_not_choose_the_delimiter(tmp_path):
    rows = [{"id": "1", "text": "\n" + "a|b|c|d\n" * 30}]
    assert_reads(fl.csv(written(tmp_path, table(rows))), rows)


def test_a_row_that_the_sample_cuts_short_does_not_choose_the_delimiter(tmp_path):
    rows = [{"id": "1", "text": "\n" + "a|b|c|d\n" * 200, "body": "x" * 5000, "label": "1"}] * 12
    assert_reads(fl.csv(written(tmp_path, table(rows))), rows)


def test_a_long_run_of_digits_in_the_header_is_no_hang(tmp_path):
    name = "1" * 500_000 + "x"
    assert list(fl.csv(written(tmp_path, f"{name},b\n1,2\n"))) == [{name: "1", "b": "2"}]


def test_the_quote_is_never_tried_as_the_delimiter(tmp_path):
    assert list(fl.csv(written(tmp_path, "|a|;|b|\n|x;y|;|z|\n"), quote="|")) == [{"a": "x;y", "b": "z"}]


def test_spaces_after_the_delimiter_are_padding_only_if_the_header_has_them(tmp_path):
    path = written(tmp_path, 'a, b, c\n1, "x, y", z\n2, " x", z\n')
    assert list(fl.csv(path)) == [{"a": "1", "b": "x, y", "c": "z"}, {"a": "2", "b": " x", "c": "z"}]
    assert list(fl.csv(written(tmp_path, "a,b\n1, x\n", "other"))) == [{"a": "1", "b": " x"}]


def test_types_convert_their_columns_alone(tmp_path):
    path = written(tmp_path, "n,x,ok,zip\n1,0.5,TRUE,007\n2.0,,no,1\n1.5,1,1,1\n")
    data = fl.csv(path, types={"n": int, "x": float, "ok": bool})
    assert list(data[:2]) == [
        {"n": 1, "x": 0.5, "ok": True, "zip": "007"},
        {"n": 2, "x": None, "ok": False, "zip": "1"},
    ]
    with pytest.raises(fl.DataError, match=r"line 4: '1\.5' in column 'n' is not a valid int"):
        data[2]
    with pytest.raises(fl.DataError, match="has no column 'm'"):
        len(fl.csv(path, types={"m": int}))


@pytest.mark.parametrize(
    ("kind", "cells", "refused"),
    [
        (int, {" 7 ": 7, "7.00": 7, "-7.0": -7, "NA": None, "#N/A": None}, ["7.000", "2024_01", "7.0.0", ".0"]),
        (float, {"1E3": 1000.0, "n/a": None, "NULL": None}, ["1_0", "1,5"]),
        (bool, {"t": True, "F": False, "1.0": True, "0.0": False, "NA": None}, ["2"]),
    ],
)
def test_types_take_what_spreadsheets_r_and_databases_write(tmp_path, kind, cells, refused):
    data = fl.csv(written(tmp_path, table([{"a": cell, "b": "x"} for cell in [*cells, *refused]])), types={"a": kind})
    assert repr([row["a"] for row in data[: len(cells)]]) == repr(list(cells.values()))
    for row in range(len(cells), len(data)):
        with pytest.raises(fl.DataError, match=f"line {row + 2}: .* is not a valid {kind.__name__}"):
            data[row]


def test_a_workbook_is_named(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.XLSX", "w") as book:
        book.writestr("xl/workbook.xml", "")
    with pytest.raises(fl.DataError, match="Save the sheet as CSV"):
        len(fl.csv(tmp_path / "a.XLSX"))


def test_a_bad_row_spoils_no_other(tmp_path):
    data = fl.csv(written(tmp_path, 'a,b\n0,5" disk\n1,"open\n2,x\n3,"two\nlines"\n4\n5,x,y\n6,"open\n7,x\n'))
    assert [data[row]["b"] for row in (0, 2, 3, 7)] == ['5" disk', "x", "two\nlines", "x"]
    for row, message in [(1, "line 3: a quote"), (4, "line 7: has 1 cells"), (5, "line 8: has 3"), (6, "line 9")]:
        with pytest.raises(fl.DataError, match=message):
            data[row]


@pytest.mark.parametrize("data", ["", "\n\n", "a,b", "a,b\n"])
def test_a_file_with_no_rows_is_empty(tmp_path, data):
    assert len(fl.csv(written(tmp_path, data))) == 0


def test_csv_spectrum_reads_right(real_data):
    for path in sorted((real_data / "formats/csv").glob("*.csv")):
        assert list(fl.csv(path)) == json.loads(path.with_suffix(".json").read_bytes()), path.name


def test_a_comment_as_wide_as_the_header_is_not_taken_for_it(tmp_path):
    path = written(tmp_path, b"# Reviews,cleaned\ntext,label\ngood,1\n")
    with pytest.raises(fl.DataError, match="line 1: could be a comment or the header"):
        len(fl.csv(path))
    assert list(fl.csv(path, skip_lines=1)) == [{"text": "good", "label": "1"}]
    counts = written(tmp_path, b"# of items,name\n3,nails\n", "counts")
    assert list(fl.csv(counts)) == [{"# of items": "3", "name": "nails"}]
