import gzip
import json
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import feedline as fl
from tests.cli.data import write_every_format, write_images
from tests.tokens import random_documents, word_tokenizer, write_corpus


@pytest.mark.parametrize(
    ("path", "format", "fields"),
    [
        ("images", "image_folder", ["image", "label", "path"]),
        ("images/list.txt", "file_list", ["image", "label", "path"]),
        ("images/*/*.jpg", "files", ["path", "data"]),
        ("rows", "jsonl", ["n"]),
        ("a.txt", "lines", ["text"]),
        ("a.csv", "csv", ["n", "m"]),
        ("a.parquet", "parquet", ["n"]),
        ("a.feather", "arrow", ["n"]),
        ("a.tar", "tar", ["__key__", "jpg"]),
    ],
)
def test_it_tells_each_format_and_counts_its_records(tmp_path, report, text, path, format, fields):
    write_every_format(tmp_path)
    found = report("inspect", tmp_path / path)
    assert (found["format"], found["records"], [field["name"] for field in found["fields"]]) == (format, 6, fields)
    assert (found["contact_sheet"] is not None) == (path.startswith("images") or format == "tar")
    assert text("inspect", tmp_path / path).split()[:4] == ["Format", format, "Records", "6"]


def test_the_contact_sheet_shows_the_images_and_nothing_is_written_beside_them(tmp_path, report, monkeypatch):
    monkeypatch.chdir(write_images(tmp_path))
    before = sorted(tmp_path.rglob("*"))
    found = report("inspect", ".", "--size", 20)
    pixels = np.asarray(Image.open(found["contact_sheet"]))
    assert [int(pixels[14, 14 + 24 * place].argmax()) for place in range(6)] == [2, 2, 2, 0, 0, 0]
    assert sorted(tmp_path.rglob("*")) == before
    assert (found["bytes"], found["classes"]) == (sum(path.stat().st_size for path in tmp_path.rglob("*.jpg")), 2)


def test_lengths_and_padding_are_those_of_the_real_batches(tmp_path, report, text):
    documents = random_documents(300)
    word_tokenizer().save(tokenizer := str(tmp_path / "tokenizer.json"))
    command = "inspect", write_corpus(tmp_path / "a.jsonl", documents), "--tokenizer", tokenizer, "--max-tokens", 128
    found, lengths = report(*command)["lengths"], list(map(len, documents))
    assert (found["sampled"], found["longest"], found["too_long"]) == (300, max(lengths), 0)
    assert sum(bin["records"] for bin in found["histogram"]) == 300
    assert all(bin["records"] == sum(bin["low"] <= n <= bin["high"] for n in lengths) for bin in found["histogram"])
    batches = fl.sequence([{"input_ids": tokens} for tokens in documents]).shuffle().batch_by_tokens(128)
    masks = np.concatenate([batch["attention_mask"].ravel() for batch in batches])
    assert found["padding"]["batch_by_tokens"] == pytest.approx(1 - masks.mean())
    assert "batch_by_tokens(128)" in text(*command)
    assert "--key with one of ['text']" in text(*command, "--key", "body", status=2)


def test_odd_records_stay_text_in_a_terminal_and_json_in_json(tmp_path, report, text):
    rows = [{"\x1b[2J[bold]": "\x1b]0;x\x07\x9b\ud800" + "x" * 999, "n": float("nan")}, {"n": [[[[[[1]]]]]] * 99}, 7]
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress("\n".join([*map(json.dumps, rows), "{"]).encode()))
    printed, found = text("inspect", tmp_path), report("inspect", tmp_path)
    assert all(line.isprintable() and len(line) < 300 for line in printed.splitlines())
    assert "[bold]" in printed
    assert (len(found["examples"]), found["obstacle"]) == (3, "a.jsonl.gz is compressed")
    assert [fault["where"].rpartition("/")[2] for fault in found["bad"]] == ["a.jsonl.gz, line 4"]


def test_options_reach_the_source(tmp_path, report):
    (tmp_path / "a.dat").write_bytes("é\t1\n".encode("cp1252"))
    options = "encoding=cp1252", 'names=["a","b"]', 'types={"b":"int"}', "delimiter=\\t", "quote=None"
    found = report("inspect", tmp_path, "--format", "csv", *(part for option in options for part in ("-o", option)))
    assert found["examples"] == [{"a": "é", "b": 1}]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["missing"], "no such file or folder"),
        (["a.dat"], "Pass --format"),
        (["a.dat", "-f", "lines", "-o", "delimiter=,"], "Choose among encoding"),
        (["a.dat", "-f", "lines", "-o", "secret"], "has no value"),
        (["a.dat", "a.dat", "-f", "file_list"], "takes one path"),
    ],
)
def test_what_cannot_be_done_exits_with_2_and_says_why(tmp_path, monkeypatch, text, report, arguments, said):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.dat").write_text("x")
    assert said in text("inspect", *arguments, status=2)
    assert said in report("inspect", *arguments, status=2)["error"]


def test_images_that_do_not_decode_are_reported(tmp_path, report):
    (write_images(tmp_path) / "red/1.jpg").write_text("<html>")
    assert [fault["where"] for fault in report("inspect", tmp_path)["bad"]] == [str(tmp_path / "red/1.jpg")]


@pytest.mark.parametrize("wrong", ["--bogus", "--size=0"])
def test_a_wrong_command_line_is_json_too(report, wrong):
    assert wrong.partition("=")[0] in report("inspect", "photos", wrong, status=2)["error"]


@pytest.mark.slow
def test_a_closed_pipe_is_no_failure(tmp_path):
    (tmp_path / "a.txt").write_text("a line\n")
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as pipe:
        command = [sys.executable, "-m", "feedline", "inspect", tmp_path / "a.txt"]
        done = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")
