"""Reading and comparing the "mix" entry of a state, which lets weights and sources change at a resume."""

from collections.abc import Mapping
from typing import Any

from feedline._errors import StateError, is_count, shortened

_HEAVIEST = 1 << 31  # Of all weights together. Dealing multiplies two of them in 64 bits.
DAMAGED = "This state holds no mix, or a damaged one.\nUse another checkpoint, or start again without one."


def changed_mix_error(change: str) -> StateError:
    return StateError(
        f"This state was saved with another mix: {change}.\n"
        "Restore it to resume, or pass may_change=True to mix() to go on from here with the new one."
    )


def difference(was: Mapping[str, Any], now: Mapping[str, Any]) -> str | None:
    """How two mixes differ, for a message. Each maps its sources' names to their weights and fingerprints."""
    before, after = ({name: facts[:2] for name, facts in side.items() if facts[1]} for side in (was, now))
    if before.keys() != after.keys():
        return f"its sources were {shortened(str(sorted(before)))}, and are {sorted(after)}"
    for name in before:
        if before[name][1] != after[name][1]:
            return f"the files, seed, order, filters, packing or caching of {name!r} differ"
    if before != after:
        old, new = (
            {name: round(w / sum(w for w, _ in side.values()), 9) for name, (w, _) in side.items()}
            for side in (before, after)
        )
        return f"its weights were {old}, and are {new}"
    return None


def checked(saved: Any) -> tuple[int, dict[str, Any]]:
    """The start and the sources of a well-formed entry."""
    match saved:
        case {"start": start, "sources": Mapping() as sources} if is_count(start):
            rows = [row for name, row in sources.items() if isinstance(name, str) and isinstance(row, list | tuple)]
            sound = [row for row in rows if len(row) == 3 and isinstance(row[1], str) and all(map(is_count, row[::2]))]
            weights = [weight for weight, fingerprint, _ in sound if fingerprint]
            if len(sound) == len(sources) and 0 < sum(weights) == sum(row[0] for row in sound) <= _HEAVIEST:
                return start, dict(sources)
    raise StateError(DAMAGED)
