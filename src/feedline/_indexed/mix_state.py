"""Reading and comparing the "mix" entry of a state, which lets weights and sources change at a resume.

It has a row for each source: its weight, its fingerprint and, in a mix of datasets, how far it had come. A schedule
adds no key, since DCP would not load it: the weight is then text such as "0:3 9000000:1", and how far a source had
come may be a number for each lane.
"""

import re
from collections.abc import Collection, Mapping
from typing import Any

from feedline._errors import StateError, is_count, shortened
from feedline._plan.mixing import Entries

_HEAVIEST = 1 << 31  # Of all weights together. Dealing multiplies two of them in 64 bits.
_SCHEDULE = re.compile(r"0:[0-9]{1,10}( [0-9]{1,19}:[0-9]{1,10})+")
DAMAGED = "This state holds no mix, or a damaged one.\nUse another checkpoint, or start again without one."

Rows = Mapping[str, Any]


def saved_weights(entries: Entries) -> list[int | str]:
    """Each source's weight, as its row has it."""
    starts, weights = zip(*entries, strict=True)
    if len(entries) == 1:
        return list(weights[0])
    return [" ".join(map("{}:{}".format, starts, column)) for column in zip(*weights, strict=True)]


def present(rows: Rows) -> list[str]:
    """The sources' names in order, less those that have left the mix."""
    return sorted(name for name, row in rows.items() if row[1])


def entries_of(rows: Rows) -> Entries:
    """The schedule of the `present` sources."""
    texts = (weight if isinstance(weight := rows[name][0], str) else f"0:{weight}" for name in present(rows))
    columns = [list(map(int, text.replace(":", " ").split())) for text in texts]
    if not columns or any(column[::2] != columns[0][::2] for column in columns):
        raise StateError(DAMAGED)
    return tuple(zip(columns[0][::2], zip(*(column[1::2] for column in columns), strict=True), strict=True))


def checked(saved: Any) -> tuple[int, dict[str, Any]]:
    """The start and the rows of a well-formed entry."""
    match saved:
        case {"start": start, "sources": Mapping() as rows} if is_count(start) and all(map(_is_sound, rows.items())):
            starts, weights = zip(*entries_of(rows), strict=True)
            is_rising = list(starts) == sorted(set(starts)) and is_count(starts[-1])
            if is_rising and all(0 < sum(each) <= _HEAVIEST for each in weights):
                return start, dict(rows)
    raise StateError(DAMAGED)


def first_edit(was: Rows, now: Rows) -> int | None:
    """The first position at which the same sources have other weights, if there is one."""
    return min((start for start, _ in {*entries_of(was)} ^ {*entries_of(now)}), default=None)


def difference(was: Rows, now: Rows, drawn: float) -> str | None:
    """How two mixes differ within the first `drawn` records, for a message. The first weights always count."""
    before, after = present(was), present(now)
    if before != after:
        return f"its sources were {shortened(str(before))}, and are {shortened(str(after))}"
    for name in before:
        if was[name][1] != now[name][1]:
            return f"the files, seed, order, filters, packing or caching of {name!r} differ"
    if (edit := first_edit(was, now)) is None or edit >= max(drawn, 1):
        return None
    old, new = (_shares_at(edit, rows) for rows in (was, now))
    return f"its weights{f' from record {edit:,} on' if edit else ''} were {old}, and are {new}"


def changed_mix_error(change: str) -> StateError:
    return StateError(
        f"This state was saved with another mix: {change}.\n"
        "Restore it to resume, or pass may_change=True to mix() to go on from here with the new one."
    )


def restart_warning(names: Collection[str]) -> str:
    return (
        f"These sources of the mix cannot go on from this state, and start again: {', '.join(map(repr, names))}. Their "
        "files, seed, order, filters, packing or caching have changed.\n"
        "Undo that to go on where they were. To start a source again without this warning, give it a new name."
    )


def _is_sound(source: tuple[Any, Any]) -> bool:
    match source:
        case str(), [weight, str() as fingerprint, given]:
            is_weight = bool(_SCHEDULE.fullmatch(weight)) if isinstance(weight, str) else is_count(weight)
            by_lane = given if isinstance(given, list) and given else [given]
            return is_weight and bool(fingerprint or not weight) and all(map(is_count, by_lane))
    return False


def _shares_at(position: int, rows: Rows) -> str:
    weights = [weights for start, weights in entries_of(rows) if start <= position][-1]
    total = sum(weights)
    return shortened(str({name: round(weight / total, 9) for name, weight in zip(present(rows), weights, strict=True)}))
