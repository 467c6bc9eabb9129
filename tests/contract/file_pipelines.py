"""The file formats' lines of the contract. Each source has three files, of which one is gzip and one is zstd."""

import bz2
import gzip
import io
import json
import lzma
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import zstandard

import feedline as fl
from tests.audio.sounds import write_clips
from tests.sources.packing import zipped
from tests.token_files.writing import write_flat, write_shards


def as_lines(ids):
    return "".join(f"{number}\n" for number in ids).encode()


def as_jsonl(ids):
    return "".join(json.dumps({"id": number}) + "\n" for number in ids).encode()


def as_json_object(ids):
    return json.dumps({"version": [1], "data": [{"id": number} for number in ids]}).encode()


def as_csv(ids):
    return ("id,text\n" + "".join(f'{number},"a,\nb"\n' for number in ids)).encode()


def as_parquet(ids):
    pq.write_table(pa.table({"id": pa.array(ids, pa.int64())}), file := io.BytesIO(), row_group_size=4)
    return file.getvalue()


def as_partition(ids):
    return as_parquet(ids)


def as_arrow(ids):
    table = pa.table({"id": pa.array(ids, pa.int64())})
    with pa.ipc.new_stream(file := io.BytesIO(), table.schema) as writer:
        writer.write_table(table, max_chunksize=4)
    return file.getvalue()


def as_tar(ids):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for number in ids:
            member = tarfile.TarInfo(f"{number}.text")
            member.size = len(data := str(number).encode())
            archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


def shards(folder, size, encode, packers=(bytes, gzip.compress, zstandard.compress), name="part-{}"):
    root = folder / f"{encode.__name__}-{size}"
    if not root.exists():
        root.mkdir()
        for part, pack in enumerate(packers):
            (path := root / name.format(part)).parent.mkdir(exist_ok=True)
            path.write_bytes(pack(encode(range(size * part // 3, size * (part + 1) // 3))))
    return root


def id_from_text(record):
    return {"id": int(record["text"])}


def token_files(folder, size, write):
    """Document `n` is the tokens `n + 2` and 1."""
    root = folder / f"{write.__name__}-{size}"
    return root if root.exists() else write(root, [[number + 2, 1] for number in range(size)])


def id_from_tokens(record):
    return {"id": record["input_ids"][0] - 2}


def repository(folder, size):
    (root := folder / f"repository-{size}" / "data").mkdir(parents=True, exist_ok=True)
    for split, ids in {"train": range(size), "test": range(size, size + 3)}.items():
        if not (path := root / f"{split}-00000-of-00001.parquet").exists():
            path.write_bytes(as_parquet(ids))
    return root.parent


def sounds(folder, size):
    from feedline.audio import Decode

    root = folder / f"sounds-{size}"
    clips = fl.audio_folder(root if root.exists() else write_clips(root, size)).shuffle()
    return clips.map(Decode(8000, 0.005, "random")).map(id_from_path)


def videos(folder, size):
    from feedline.video import Clip
    from feedline.vision import Decode
    from tests.video.videos import write_numbered_videos

    root = folder / f"videos-{size}"
    clip = Clip(1, Decode(2), start="random")
    return fl.video_folder(root if root.exists() else write_numbered_videos(root, size)).map(clip).rename(label="id")


def id_from_path(record):
    return {"id": int(record["path"][:3]), "draw": float(record["audio"][0])}


def hugging_face(size):
    import datasets

    return datasets.Dataset.from_dict({"id": range(size)})


FILE_PIPELINES = {
    "lines": lambda folder, size: fl.lines(shards(folder, size, as_lines)).map(id_from_text),
    "jsonl": lambda folder, size: fl.jsonl(shards(folder, size, as_jsonl)).shuffle(seed=4),
    "json field, in bzip2, xz and zip": lambda folder, size: fl.jsonl(
        shards(folder, size, as_json_object, (bz2.compress, lzma.compress, zipped)), field="data"
    ).shuffle(),
    "csv": lambda folder, size: fl.csv(shards(folder, size, as_csv), types={"id": int}).shuffle(),
    "parquet": lambda folder, size: fl.parquet(shards(folder, size, as_parquet)).shuffle(),
    "a split": lambda folder, size: fl.parquet(repository(folder, size), split="train").shuffle(),
    "parquet arrays and partitions": lambda folder, size: fl.parquet(
        shards(folder, size, as_partition, name="part={}/rows"), arrays=True, partitions=True
    ).shuffle(),
    "arrow": lambda folder, size: fl.arrow(shards(folder, size, as_arrow)).shuffle(),
    "tar": lambda folder, size: fl.tar(shards(folder, size, as_tar)).shuffle().map(id_from_text),
    "megatron": lambda folder, size: fl.megatron(token_files(folder, size, write_shards)).shuffle().map(id_from_tokens),
    "tokens": lambda folder, size: (
        fl.tokens(token_files(folder, size, write_flat), eos=1).shuffle().map(id_from_tokens)
    ),
    "audio_folder": sounds,
    "video_folder": videos,
    "hugging face": lambda folder, size: fl.sequence(hugging_face(size)).shuffle(),
}
