"""Which format a folder's data is in, where captions, tables of metadata and statistics lie beside it."""

import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from feedline._cli.output import counted
from feedline._errors import printable
from feedline._log import warn

K = TypeVar("K", bound=str)

_SMALL_JSON = 64 << 10
_WEIGHED = 32  # Files whose sizes are asked for, of each kind.


def main_kind(kinds: Mapping[str, K], owners: Sequence[K], size: Callable[[str], int]) -> K:
    """The commonest kind among the files that are no sidecars. Of equally common ones, that with the largest file.

    A sidecar has the stem of a file whose kind comes before its own in `owners`, or is a small .json file beside
    larger data.
    """
    ranks = {path: owners.index(kind) if kind in owners else len(owners) for path, kind in kinds.items()}
    best: dict[str, int] = {}
    for path, rank in ranks.items():
        best[_stem(path)] = min(rank, best.get(_stem(path), rank))
    paths = [path for path in kinds if ranks[path] == best[_stem(path)]]

    def largest(paths: list[str]) -> int:
        return max(map(size, paths[:_WEIGHED]), default=0)

    documents = [path for path in paths if path.lower().endswith(".json")]
    others = [path for path in paths if not path.lower().endswith(".json")]
    if largest(documents) < min(_SMALL_JSON, largest(others)):
        paths = others
    counts = Counter(kinds[path] for path in paths)
    return max(counts, key=lambda kind: (counts[kind], largest([path for path in paths if kinds[path] == kind])))


def warn_of_others(kinds: Mapping[str, str | None], chosen: str, is_all: bool) -> None:
    """A kind is None if the file's name tells none. `is_all` is false if there may be more files than these."""
    for kind, count in Counter(kind for kind in kinds.values() if kind != chosen).items():
        example = printable(next(path for path in kinds if kinds[path] == kind))
        files = f"{'at least ' * (not is_all)}{counted(count, 'file')}, such as {example}"
        if kind is None:
            warn(f"Left out, since their names tell no format: {files}.")
        else:
            warn(f"Not read as {kind}: {files}. For that, name the files with a glob, or pass --format {kind}.")


def _stem(path: str) -> str:
    """Without its folder, since labels/0.txt belongs to images/0.jpg."""
    return os.path.basename(path).partition(".")[0]
