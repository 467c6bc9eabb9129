"""The files that the manual's code names, each tiny."""

import gzip
import json
import sqlite3
from contextlib import closing

import pyarrow as pa
import pyarrow.parquet
import zstandard
from PIL import Image

from examples.tiny import byte_tokenizer, write_sums
from tests.cli.data import write_images, write_tar
from tests.manual.recipe_labels import write_data

PHOTOS = 40
DOCUMENTS = 300


def write_files(folder):
    listed = (write_images(folder / "photos", PHOTOS // 2) / "list.txt").read_text().splitlines()
    (folder / "train.txt").write_text("".join(f"photos/{line}\n" for line in listed))
    write_images(folder / "val")
    write_data(folder)
    (folder / "tokens").mkdir()
    _annotate(folder, [line.split()[0] for line in listed[::4]])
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


def _annotate(folder, names):
    """Boxes, masks and captions for these photos."""
    objects = [
        {"image": name, "boxes": [[10, 5, 40, 30]] * (n % 3), "classes": [1] * (n % 3)} for n, name in enumerate(names)
    ]
    (folder / "objects.jsonl").write_text("".join(f"{json.dumps(each)}\n" for each in objects))
    (folder / "captions.jsonl").write_text("".join(f'{{"image": "{name}", "caption": "a"}}\n' for name in names))
    Image.new("L", (60, 40), 1).save(folder / "mask.png")
    (folder / "pairs.csv").write_text("image,mask\n" + "".join(f"photos/{name},mask.png\n" for name in names))
    members = {}
    for number, name in enumerate(names):
        members |= {f"{number}.jpg": (folder / "photos" / name).read_bytes(), f"{number}.txt": name.encode()}
    write_tar(_put(folder / "shards/0.tar", b""), members)
    (folder / "transforms.py").write_text(
        'from feedline.vision import Decode\ndecode = Decode(32, root="photos", boxes="boxes")'
    )


def _put(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path
