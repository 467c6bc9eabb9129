"""A table whose quotes are plain text, so that one which opens and a later one which closes join several rows."""

import csv
import io
import pickle
import subprocess
import sys

import pytest

import feedline as fl
from feedline._sources.index import Index
from tests.sources.reading import written

pytestmark = pytest.mark.usefixtures("settled")

TSV = 'text\tlabel\nfine\t0\n"Well, he said\t1\nand so\t0\non\t1\nto the end"\t0\nlast\t1\n'
WARNING = "a.tsv, line 3: a quote opens here"


def rows_of(text, delimiter="\t"):
    return list(csv.DictReader(io.StringIO(text, newline=""), delimiter=delimiter))


def test_every_way_of_reading_warns_once_and_reads_as_before(tmp_path, caplog):
    path = written(tmp_path, TSV, "a.tsv")
    fl.write_index(fl.csv(path), tmp_path / "index")
    ways = [
        lambda: len(fl.csv(path)) == 3,
        lambda: len(fl.csv(path)) == 3,  # From the stored index.
        lambda: list(fl.csv(path).repeat(2)) == rows_of(TSV) * 2,
        lambda: list(fl.csv(path).stream(lanes=1)) == rows_of(TSV),
        lambda: list(fl.csv(path, index=tmp_path / "index")) == rows_of(TSV),
        lambda: fl.csv(path, types={"label": int})[1]["label"] == 0,
    ]
    for way in ways:
        caplog.clear()
        assert way()
        assert caplog.text.count(WARNING) == caplog.text.count("quote=None") == 1
    caplog.clear()
    assert (len(list(fl.csv(path, quote=None))), caplog.text) == (6, "")


def test_an_index_of_the_first_release_warns_when_the_record_is_read(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(Index, "doubts", lambda self: [])
    assert list(fl.csv(written(tmp_path, TSV, "a.tsv"))) == rows_of(TSV)
    assert caplog.text.count(WARNING) == 1


def test_a_workers_copy_does_not_warn_again(tmp_path, caplog):
    len(data := fl.csv(written(tmp_path, TSV, "a.tsv")))
    list(pickle.loads(pickle.dumps(data)))
    assert caplog.text.count(WARNING) == 1


@pytest.mark.parametrize(
    ("name", "text", "warns"),
    [
        ("a.tsv", 'id\ttext\r\n1\t"a\r\n\r\n2\tb"\r\n', True),
        ("a.tsv", 'text\n"a\nb"\n', True),
        ("a.csv", 'id,text\n1,"a\n2,b"\n', True),
        ("a.csv", 'id,text\n1,"Dear Al\nyes, we can"\n', False),
        ("a.csv", 'text\n"a\nb"\n', False),
        ("a.tsv", 'id\ttext\n1\t"a\nb"\n2\t"a\tb\nc\td"\n3\t"a\n"\n', False),
    ],
)
def test_only_lines_that_each_look_like_a_row_get_the_warning(tmp_path, caplog, name, text, warns):
    data = fl.csv(written(tmp_path, text, name))
    assert list(data) == rows_of(text, "\t" if name == "a.tsv" else ",")
    assert ("quote=None" in caplog.text) == warns


@pytest.mark.parametrize(
    "rows",
    [
        [["id", "code"], ["1", "def f():\n\treturn 1"]],
        [["id", "text"], ["1", 'say "a"\nb\tc']],
        [["text"], ['He said "no".\nThen he left.']],
    ],
)
def test_cells_that_only_a_writer_would_quote_so_get_no_warning(tmp_path, caplog, rows):
    csv.writer(text := io.StringIO(), delimiter="\t").writerows(rows)
    data = fl.csv(written(tmp_path, text.getvalue(), "a.tsv"))
    assert list(data.stream(lanes=1)) == list(data) == rows_of(text.getvalue())
    assert not caplog.text


def test_naming_the_quote_ends_the_warning_and_changes_nothing_else(tmp_path, caplog):
    unsure = fl.csv(path := written(tmp_path, TSV, "a.tsv"))
    assert len(unsure) == 3
    assert """pass quote='"'.""" in caplog.text
    caplog.clear()
    sure = pickle.loads(pickle.dumps(fl.csv(path, quote='"')))
    assert list(sure.stream(lanes=1)) == list(sure) == rows_of(TSV)
    assert not caplog.text
    assert (sure.source.stamp(), sure.source.fingerprint()) == (unsure.source.stamp(), unsure.source.fingerprint())


def test_a_quote_that_closes_in_another_column_names_the_option(tmp_path):
    with pytest.raises(fl.DataError, match="quote=None"):
        fl.csv(written(tmp_path, 'a\tb\n1\t2\n3\t4\n"x\ty\nz\tw"\n', "a.tsv"))[2]


@pytest.mark.slow
def test_verify_warns_also_when_the_scan_is_stored(tmp_path):
    list(fl.csv(path := written(tmp_path, TSV, "a.tsv")).stream(lanes=1))
    command = [sys.executable, "-m", "feedline", "verify", str(path), "--workers", "1"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    assert WARNING in done.stdout
