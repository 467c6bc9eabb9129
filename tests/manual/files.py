"""The files that the manual's code names, each tiny."""

import gzip
import sqlite3
from contextlib import closing

import pyarrow as pa
import pyarrow.parquet
import zstandard

from examples.tiny import byte_tokenizer, write_sums
from tests.cli.data import write_images

PHOTOS = 40
DOCUMENTS = 300


def write_files(folder):
    listed = (write_images(folder / "photos", PHOTOS // 2) / "list.txt").read_text().splitlines()
    (folder / "train.txt").write_text("".join(f"photos/{line}\n" for line in listed))
    write_images(folder / "val")
    for name in ("scans/1.png", "audio/a/1.flac", "a/train/1.bin", "b/extra/1.bin"):
        _put(folder / name, b"1")

    sums = write_sums(_put(folder / "corpus/0.jsonl", b""), DOCUMENTS).read_bytes()
    for name in ("corpus/1.jsonl.gz", "chunks/0.txt.gz"):
        _put(folder / name, gzip.compress(sums))
    for name in ("web/0", "web/1", "code/0"):
        _put(folder / f"bucket/{name}.jsonl.zst", zstandard.compress(sums))
    pa.parquet.write_table(pa.table({"n": range(9)}), _put(folder / "bucket/train/0.parquet", b""))
    with closing(sqlite3.connect(folder / "notes.db")) as database, database:
        database.execute("create table notes (id, text)")
        database.executemany("insert into notes values (?, ?)", [(n, f"note {n}") for n in range(50)])

    # A folder of that name is taken before the Hub is asked.
    byte_tokenizer().save(str(_put(folder / "openai-community/gpt2/tokenizer.json", b"")))
    return folder


def _put(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path
