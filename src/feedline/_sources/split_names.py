"""The splits that the names of files and folders declare, by the conventions of Hugging Face's `datasets`."""

import re
from collections.abc import Callable, Iterable, Sequence
from os.path import commonpath, dirname

Splits = dict[str, list[str]]
"""Each split's files, as relative paths."""

KEYWORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "dev", "val"), "validation"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}

_BETWEEN_WORDS = re.compile(r"[-._= 0-9/]+")
_SHARD = re.compile(r"([\w.]+)-[0-9]{5}-of-[0-9]{5}.*\..*")


def splits_by_name(names: Sequence[str]) -> Splits:
    """By the first rule that finds any: shards in data/, words of folders, shards elsewhere, and words of files."""
    return (
        grouped(names, lambda name: _shard(name) if name.rpartition("/")[0] == "data" else [])
        or grouped(names, lambda name: splits_in(name.rpartition("/")[0]))
        or _shards_anywhere(names)
        or grouped(names, lambda name: splits_in(name.rpartition("/")[2]))
    )


def grouped(names: Iterable[str], splits_of: Callable[[str], Iterable[str]]) -> Splits:
    splits: Splits = {}
    for name in names:
        for split in splits_of(name):
            splits.setdefault(split, []).append(name)
    return splits


def words_in(name: str) -> list[str]:
    return _BETWEEN_WORDS.split(name.lower())


def splits_in(name: str) -> set[str]:
    """The splits whose keywords are words of this name. "train2017" has one, and "pretrain" has none."""
    return {KEYWORDS[word] for word in words_in(name) if word in KEYWORDS}


def share_a_split(names: Sequence[str]) -> bool:
    """Whether all have one split's keyword below their common folder, as math-train and unit-test-train do."""
    start = len(commonpath([dirname(name).lstrip("/") for name in names]))  # A key may have two slashes in a row.
    return bool(set.intersection(*(splits_in(name[start:]) for name in names)))


def _shard(name: str) -> list[str]:
    return [match[1]] if (match := _SHARD.fullmatch(name.rpartition("/")[2])) else []


def _shards_anywhere(names: Sequence[str]) -> Splits:
    """As in a configuration's folder. Other tools number their shards alike, so one name must be a usual split's."""
    splits = grouped(names, _shard)
    return splits if any(words_in(split)[0] in KEYWORDS for split in splits) else {}
