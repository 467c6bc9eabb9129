"""Which of a folder's files are a format's, by the endings of their names."""

import os

from feedline._errors import printable
from feedline._log import announce
from feedline._storage.compression import FIRST_SUFFIXES, SUFFIXES
from feedline._storage.paths import Pattern


def with_usual_names(paths: list[str], pattern: Pattern, suffixes: tuple[str, ...]) -> list[str]:
    """Those that end in one of `suffixes`, compressed or not. If none does, all.

    Release 0.1.0 left out `b.csv.xz` beside `a.csv`. So it stays out, or the records would get other numbers.
    """

    def named(compressions: tuple[str, ...]) -> list[str]:
        endings = tuple(suffix + compressed for suffix in suffixes for compressed in ("", *compressions))
        return [path for path in paths if path.lower().endswith(endings)]

    def say(others: set[str], what: str) -> None:
        if others:
            example = printable(min(others).removeprefix(os.path.join(pattern.base, "")))
            announce(
                f"{printable(str(pattern))}: {what.format(f'{len(others)} of {len(paths)} files, such as {example}')}"
            )

    usual = named(SUFFIXES) or paths
    kept = named(FIRST_SUFFIXES) or usual
    glob = "A glob reads exactly what it matches."
    say(set(paths).difference(usual), f"left out {{}}, that are not named *{' or *'.join(suffixes)}. {glob}")
    say(set(usual).difference(kept), f"left out {{}}: bzip2, xz and zip files are not read beside others. {glob}")
    say(_packed_copies(kept), f"{{}}, seem to be packed copies of others, and both are read. {glob}")
    return kept


def _packed_copies(paths: list[str]) -> set[str]:
    """Such as `a.txt.xz` or `a.zip` beside `a.txt`, which unpacking a download leaves."""
    packed = {path for path in paths if path.lower().endswith(SUFFIXES)}
    plain = (
        {name for path in paths if path not in packed for name in (path, os.path.splitext(path)[0])} if packed else ()
    )
    return {path for path in packed if os.path.splitext(path)[0] in plain}
