import io
import tarfile

import pyarrow as pa
import pyarrow.parquet
from PIL import Image

COLOURS = {"blue": (0, 0, 250), "red": (250, 0, 0)}


def jpeg(colour):
    Image.new("RGB", (60, 40), COLOURS[colour]).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def write_images(folder, each=3):
    """One folder a colour, and the list of them all."""
    names = {f"{colour}/{number}.jpg": colour for colour in COLOURS for number in range(each)}
    for name, colour in names.items():
        (folder / colour).mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(jpeg(colour))
    (folder / "list.txt").write_text("".join(f"{name} {list(COLOURS).index(names[name])}\n" for name in names))
    return folder


def write_tar(path, members):
    with tarfile.open(path, "w") as archive:
        for name, data in members.items():
            (member := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(member, io.BytesIO(data))


def write_every_format(folder):
    """Six records of each."""
    write_images(folder / "images")
    table = pa.table({"n": range(6)})
    pa.parquet.write_table(table, folder / "a.parquet")
    with pa.ipc.new_file(folder / "a.feather", table.schema) as writer:
        writer.write_table(table)
    write_tar(folder / "a.tar", {f"{n}.jpg": jpeg("red") for n in range(6)})
    (folder / "a.csv").write_text("n,m\n" + "1,2\n" * 6)
    (folder / "a.txt").write_text("see cat.jpg 3\n" + "plain words\n" * 5)
    (folder / "rows").mkdir()
    (folder / "rows/README.txt").write_text("notes")
    (folder / "rows/a.jsonl").write_text('{"n": 1}\n' * 6)
