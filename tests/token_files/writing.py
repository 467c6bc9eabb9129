"""Token files, written with no help from feedline. A test holds `write_pair` to Megatron's own bytes."""

import struct
from itertools import accumulate
from pathlib import Path

import numpy as np

CODES = {"uint8": 1, "int8": 2, "int16": 3, "int32": 4, "int64": 5, "float64": 6, "float32": 7, "uint16": 8}


def pair_bytes(documents, dtype="uint16", sentence=None, entries=None, code=None, modes=False):
    """The .bin and the .idx. A document is one sequence, or sequences of `sentence` tokens."""
    split = [
        [each[at : at + sentence] for at in range(0, len(each), sentence)] if sentence else [each] for each in documents
    ]
    sizes = [len(sequence) for each in split for sequence in each]
    offsets = [tokens * np.dtype(dtype).itemsize for tokens in accumulate(sizes, initial=0)][:-1]
    entries = list(accumulate(map(len, split), initial=0)) if entries is None else entries
    header = struct.pack("<9sQBQQ", b"MMIDIDX", 1, code or CODES[dtype], len(sizes), len(entries))
    arrays = struct.pack(f"<{len(sizes)}i{len(sizes) + len(entries)}q", *sizes, *offsets, *entries)
    return joined(documents, dtype).tobytes(), header + arrays + b"\1" * len(sizes) * modes


def write_pair(prefix, documents, *options, **named):
    prefix.parent.mkdir(parents=True, exist_ok=True)
    for suffix, content in zip((".bin", ".idx"), pair_bytes(documents, *options, **named), strict=True):
        Path(f"{prefix}{suffix}").write_bytes(content)
    return prefix


def write_shards(folder, documents):
    """Three pairs, each of another type, of which one has documents of several sequences."""
    for part, options in enumerate([("uint16",), ("int32", 3), ("int64",)]):
        some = documents[len(documents) * part // 3 : len(documents) * (part + 1) // 3]
        write_pair(folder / f"part-{part}", some, *options)
    return folder


def write_flat(folder, documents):
    """The tokens end to end in three files: a bare one, a .npy, and one of llm.c's."""
    folder.mkdir(parents=True, exist_ok=True)
    first, second, third = (documents[len(documents) * n // 3 : len(documents) * (n + 1) // 3] for n in range(3))
    joined(first).tofile(folder / "0.bin")
    np.save(folder / "1.npy", joined(second, "int64"))
    (folder / "2.bin").write_bytes(llm_c_bytes(joined(third)))
    return folder


def llm_c_bytes(tokens):
    magic, version = {"uint16": (20240520, 1), "uint32": (20240801, 7)}[tokens.dtype.name]
    return np.array([magic, version, len(tokens), *[0] * 253], "<i4").tobytes() + tokens.tobytes()


def joined(documents, dtype="uint16"):
    return np.array([token for each in documents for token in each], dtype)


def ids_of(records):
    return [record["input_ids"] for record in records]
