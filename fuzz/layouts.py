"""Dataset cards, Delta logs and braces. A card gives some of the files or an error, and a log changes nothing."""

from contextlib import suppress

import feedline as fl
from feedline._storage.braces import expand_braces, has_braces
from fuzz.harness import knobs

FILES = ["a/test.txt", "a/train.txt", "b.txt"]
WORDS = [b"\n- ", b": ", b"[", b"{", b"}", b"&a ", b"*a", b"**", b"../", b"\n---\n", b"null", b'"remove"', b"..", b","]


def seeds():
    cards = ["- config_name: default\n  data_files:\n  - split: train\n    path: [a/tr*, b.txt]"]
    cards += ["- {config_name: a, data_dir: a, default: true}\n- {config_name: b, data_files: '**'}"]
    log = b'{"add": {"path": "b.txt", "deletionVector": null}}\n{"remove": {"path": "a/test.txt"}}'
    return [*(f"\0\0---\nconfigs:\n{card}\n---\n".encode() for card in cards), b"\1\0" + log, b"\2\0a{08..11}{b,}{c}"]


def check(data, folder):
    knob, _, content = knobs(data, 2)
    if knob % 3 == 2:
        with suppress(fl.DataError):
            names = expand_braces(text := content.decode("latin-1"))
            assert names, "a path stands for nothing"
            assert (names != [text]) == has_braces(text), "a plain path has changed, or braces were kept"
        return
    root = folder / "data"
    written = {name: name.encode() for name in FILES} | {("README.md", f"_delta_log/{0:020}.json")[knob % 3]: content}
    for name, stored in written.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(stored)
    assert _names(fl.lines(root)) == FILES, "without split=, the files that are read have changed"
    with suppress(fl.DataError):
        chosen = _names(fl.lines(root, split="train"))
        assert chosen, "a split is empty"
        assert chosen == [name for name in FILES if name in chosen], "a split has other files, or another order"


def _names(data):
    return [file.path.removeprefix(data.source.file_set.root) for file in data.source.file_set.files]
