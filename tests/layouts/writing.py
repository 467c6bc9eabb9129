import json

import pyarrow as pa
import pyarrow.parquet as pq


def write(folder, names, card=None):
    """Each file holds one record, which is the file's name."""
    for name in names.split() if isinstance(names, str) else names:
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".parquet"):
            pq.write_table(pa.table({"name": [name]}), path)
        else:
            path.write_text(json.dumps({"name": name}) + "\n")
    if card:
        (folder / "README.md").write_text(f"---\nlicense: mit\nconfigs:\n{card}\n---\n# A title\n\n---\n")
    return folder


def names(data):
    return [record["name"] for record in data]


def commit(table, version, add=(), remove=(), **more):
    """One version of a Delta table's log."""
    actions = [{"add": {"path": path, **more}} for path in add] + [{"remove": {"path": path}} for path in remove]
    (table / "_delta_log").mkdir(exist_ok=True)
    (table / f"_delta_log/{version:020}.json").write_text("\n".join(map(json.dumps, [{"commitInfo": {}}, *actions])))


def overwritten_delta(table):
    write(table, ["year=1/old.parquet", "year=1/new one.parquet"])
    commit(table, 0, ["year=1/old.parquet"])
    commit(table, 1, ["year=1/new%20one.parquet"], ["year=1/old.parquet"])
    return table
