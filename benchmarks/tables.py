"""Parquet rows as lists and as arrays, one column for `balance`, and indexing one JSON object. All in CPU time.

python benchmarks/tables.py
"""

import json
import os
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import feedline as fl
from feedline._cache import passes

ROWS, WIDTH, LABELS, ITEMS = 20_000, 768, 1_000_000, 200_000


def seconds(work, *arguments):
    start = time.process_time()
    work(*arguments)
    return time.process_time() - start


def epoch(data):
    for _ in fl.Loader(data.batch(256), workers=0):
        pass


def main(folder):
    rng = np.random.default_rng(0)
    vectors = pa.FixedSizeListArray.from_arrays(rng.random(ROWS * WIDTH, np.float32), WIDTH)
    pq.write_table(pa.table({"vector": vectors}), folder / "vectors.parquet")
    for arrays in (False, True):
        data = fl.parquet(folder / "vectors.parquet", arrays=arrays)
        data[0]  # Decodes the row group.
        in_order, shuffled = (ROWS / seconds(epoch, each) for each in (data, data.shuffle()))
        print(f"{WIDTH} floats a row, arrays={arrays}: {in_order:,.0f} rows/s in order, {shuffled:,.0f} shuffled")

    passes._WORTH_WORKERS = np.inf  # Workers' time would not be counted.
    pq.write_table(pa.table({"label": rng.integers(10, size=LABELS), "id": range(LABELS)}), folder / "labels.parquet")
    spent = seconds(lambda: fl.parquet(folder / "labels.parquet").balance("label")[0])
    print(f"balance over {LABELS:,} rows: {spent:.2f} s")

    (path := folder / "one.json").write_text(json.dumps({"data": [{"context": "word " * 100, "id": 1}] * ITEMS}))
    print(f"indexing jsonl(field=): {path.stat().st_size / 1e6 / seconds(len, fl.jsonl(path, field='data')):.0f} MB/s")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["FEEDLINE_CACHE"] = f"{scratch}/cache"
        main(Path(scratch))
