"""Writes pairs with `megatron-core`, and notes what its own reader finds in each.

It is a program of its own, so that the other tests never have Megatron imported.
"""

import json
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from megatron.core.datasets.indexed_dataset import DType, IndexedDataset, IndexedDatasetBuilder


def write(prefix, documents, dtype=np.uint16, multimodal=False, ended=None):
    """Sequences of 3 tokens. Only the first `ended` documents are ended, if that is given."""
    builder = IndexedDatasetBuilder(f"{prefix}.bin", dtype, multimodal)
    for number, document in enumerate(documents):
        for at in range(0, len(document), 3):
            builder.add_item(torch.tensor(document[at : at + 3]), mode=1)
        if ended is None or number < ended:
            builder.end_document()
    builder.finalize(f"{prefix}.idx")


def read(prefix, multimodal=False):
    data = IndexedDataset(str(prefix), multimodal)
    sequences = [(data[n][0] if multimodal else data[n]).astype(int).tolist() for n in range(len(data))]
    edges = pairwise(data.document_indices.tolist())
    return [[token for sequence in sequences[first:beyond] for token in sequence] for first, beyond in edges]


def main(folder):
    documents = json.loads((folder / "documents.json").read_text())
    for kind in DType:
        write(folder / kind.name, documents, getattr(np, kind.name))
    write(folder / "multimodal", documents, multimodal=True)

    whole = IndexedDatasetBuilder(f"{folder}/whole.bin", np.uint16)
    for document in documents:
        whole.add_document(document, [len(document)])
    whole.finalize(f"{folder}/whole.idx")

    merged = IndexedDatasetBuilder(f"{folder}/merged.bin", np.uint16)
    for name in ("whole", "uint16"):
        merged.add_index(f"{folder}/{name}")
    merged.finalize(f"{folder}/merged.idx")

    found = {path.stem: read(path.with_suffix(""), path.stem == "multimodal") for path in folder.glob("*.idx")}
    (folder / "found.json").write_text(json.dumps(found))
    write(folder / "unended", documents, ended=2)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
