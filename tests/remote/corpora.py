import json
import random

import feedline as fl
from feedline._storage.background import background


def write_corpus(folder, files=20, records=50, padding=100, pack=bytes, suffix=".jsonl"):
    """JSONL files of equal size, whose records count up in "id"."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = random.Random(0)
    for file in range(files):
        ids = range(file * records, (file + 1) * records)
        rows = ({"id": id, "text": rng.randbytes(padding).hex()[: padding - len(str(id))]} for id in ids)
        (folder / f"{file:03}{suffix}").write_bytes(pack("".join(json.dumps(row) + "\n" for row in rows).encode()))
    return folder


def batches(data, **options):
    with fl.Loader(data, **{"workers": 0, **options}) as loader:
        return [batch["id"].tolist() for batch in loader]


def go_cold(monkeypatch, folder):
    """From here on, this is another machine."""
    background.stop()
    monkeypatch.setenv("FEEDLINE_CACHE", str(folder))
