"""Braces in a path, as in `shard-{00000..00999}.tar` and `{train,test}.jsonl`."""

import math
import re
from collections.abc import Sequence
from itertools import product

from feedline._errors import DataError, shortened

MOST_NAMES = 1_000_000

_GROUP = re.compile(r"\{([0-9]{1,18}\.\.[0-9]{1,18}|[^{},]*,[^{}]*)\}")


def has_braces(text: str) -> bool:
    return _GROUP.search(text) is not None


def expand_braces(text: str) -> list[str]:
    """The names that a shell would make of `text`. Braces with neither a range nor a comma are plain characters."""
    pieces = [_choices(piece) if index % 2 else ([piece], "") for index, piece in enumerate(_GROUP.split(text))]
    if math.prod(len(choices) for choices, _ in pieces) > MOST_NAMES:
        raise DataError(
            f"{shortened(text)}: the braces stand for more than {MOST_NAMES:,} names.\n"
            "Correct the range, or name the folder."
        )
    return list(map("".join, product(*([format(each, spec) for each in choices] for choices, spec in pieces))))


def _choices(group: str) -> tuple[Sequence[str | int], str]:
    """What a pair of braces stands for, and the format of each. A range stays lazy until it has been counted."""
    if "," in group:
        return group.split(","), ""
    ends = group.split("..")
    first, last = map(int, ends)
    step = 1 if first <= last else -1
    is_padded = any(len(end) > 1 and end[0] == "0" for end in ends)
    return range(first, last + step, step), f"0{max(map(len, ends))}" if is_padded else ""
