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


def written(folder, data, name="data"):
    (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return folder / name


def assert_reads(dataset, expected):
    """In order, and at random with repeats. It compares `repr`s, so that NaN equals itself and 1 is not 1.0."""
    assert repr(records(dataset.source)) == repr(expected)
    ids = np.random.default_rng(0).integers(len(expected) or 1, size=min(2 * len(expected), 100))
    assert repr(list(dataset.source.read(ids))) == repr([expected[number] for number in ids])
