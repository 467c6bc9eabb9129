"""A mix's part of a state, which lets its weights and sources change at a resume."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from feedline._errors import StateError
from feedline._indexed.mix import Mix, Phase
from feedline._loader.state import is_count, shortened
from feedline._pipeline.dataset import Dataset
from feedline._pipeline.stream import Stream
from feedline._plan.mixing import counts
from feedline._plan.order import AsStored
from feedline._plan.schedule import Position
from feedline._streams.mixed import Mixed

_HEAVIEST = 1 << 31  # Of all weights together. Dealing multiplies two of them in 64 bits.
_DAMAGED = "This state holds no mix, or a damaged one.\nUse another checkpoint, or start again without one."
_ALLOW = "Restore it to resume, or pass may_change=True to mix() to go on from here with the new one."


def describe(mix: Mix) -> dict[str, Any]:
    """Each source's weight, fingerprint, and records given before `start`. One that has left keeps its count."""
    sources = {name: [0, "", given] for name, given in mix.phase.given.items()}
    for (name, part), weight in zip(mix.parts.items(), mix.weights, strict=True):
        sources[name] = [weight, part.fingerprint, mix.phase.given.get(name, 0)]
    return {"start": mix.phase.start, "sources": sources}


def resumed(data: Dataset, saved: Any, position: Position) -> Dataset:
    """`data`, a mix, in the phase that goes on from a state."""
    mix = data.source
    assert isinstance(mix, Mix)
    start, was = _checked(saved)
    now = describe(mix)["sources"]
    phase = Phase(start, {name: given for name, (_, _, given) in was.items() if given})
    if change := _change(was, now):
        if not mix.may_change:
            raise StateError(f"This state was saved with another mix: {change}.\n{_ALLOW}")
        if position.micro or (position.offset and not isinstance(data._order, AsStored)):
            raise StateError(
                f"The mix has changed ({change}), and this state lies inside a step, or inside an epoch "
                "that is shuffled, sliced or repeated after mix().\nUse a state from the end of one."
            )
        # Everything before this place in the mix's sequence was delivered under the old weights.
        here = position.lap * (mix.size or 0) * (data._order.passes or 1) + position.offset
        if not is_count(here):
            raise StateError(_DAMAGED)
        phase = phase if here >= start else Phase()
        names = sorted(was)
        since = dict(zip(names, counts(here - phase.start, [was[name][0] for name in names], mix.lanes), strict=True))
        same = [name for name in names if name not in now or was[name][1] in ("", now[name][1]) or not now[name][1]]
        phase = Phase(here, {name: given for name in same if (given := phase.given.get(name, 0) + since[name])})
    return data._with(_reader=replace(data._reader, source=mix.in_phase(phase)))


def _change(was: Mapping[str, Any], now: Mapping[str, Any]) -> str | None:
    before, after = ({name: facts[:2] for name, facts in side.items() if facts[1]} for side in (was, now))
    if before.keys() != after.keys():
        return f"its sources were {shortened(str(sorted(before)))}, and are {sorted(after)}"
    for name in before:
        if before[name][1] != after[name][1]:
            return f"the files, seed or order of {name!r} differ"
    if before != after:
        old, new = (
            {name: round(w / sum(w for w, _ in side.values()), 9) for name, (w, _) in side.items()}
            for side in (before, after)
        )
        return f"its weights were {old}, and are {new}"
    return None


def _checked(saved: Any) -> tuple[int, dict[str, Any]]:
    match saved:
        case {"start": start, "sources": Mapping() as sources} if is_count(start):
            rows = [row for name, row in sources.items() if isinstance(name, str) and isinstance(row, list | tuple)]
            sound = [row for row in rows if len(row) == 3 and isinstance(row[1], str) and all(map(is_count, row[::2]))]
            weights = [weight for weight, fingerprint, _ in sound if fingerprint]
            if len(sound) == len(sources) and 0 < sum(weights) == sum(row[0] for row in sound) <= _HEAVIEST:
                return start, dict(sources)
    raise StateError(_DAMAGED)


def describe_stream(data: Stream) -> list[Any]:
    return [stage.describe() for stage in data._stage.walk() if isinstance(stage, Mixed)]


def require_same_or_free(data: Stream, saved: Any) -> None:
    """A stream's cursors go by name, so it needs no phase."""
    mixes = [stage for stage in data._stage.walk() if isinstance(stage, Mixed)]
    if mixes and not (isinstance(saved, list) and saved):
        raise StateError(_DAMAGED)
    for mix, was in zip(mixes, saved or (), strict=False):
        if mix.may_change:  # Then the mixes inside it may have come and gone too.
            return
        rows = (
            {name: [*row, 0] for name, row in was.items() if isinstance(row, list)}
            if isinstance(was, Mapping)
            else None
        )
        if change := _change(_checked({"start": 0, "sources": rows})[1], mix.describe()):
            raise StateError(f"This state was saved with another mix: {change}.\n{_ALLOW}")
