import numpy as np


def records(source):
    return list(source.read(np.arange(len(source))))


def column(source, name):
    return list(source.read(np.arange(len(source))).columns[name])


def write_files(root, *names):
    """Files that each hold their own name."""
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(name.encode(errors="surrogateescape"))
    return root
