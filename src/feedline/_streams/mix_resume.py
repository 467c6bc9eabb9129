"""What a stream's mixes make of a saved state: whether they have changed, and how far they had drawn."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, cast

from feedline._errors import StateError
from feedline._indexed.mix_state import changed_mix_error, checked, difference, first_edit, restart_warning
from feedline._log import warn
from feedline._ops.context import Cursors
from feedline._plan.schedule import Position
from feedline._streams.buffered import Buffered, Shuffling
from feedline._streams.mapped import Mapped
from feedline._streams.mixed import Mixed
from feedline._streams.stage import Cursor, Lane, Stage

_UNEVEN = 4  # How many times as many records one lane may be expected to need as another, for as many rows.


class _Found(NamedTuple):
    """A mix, the stages after it, and its own cursor in each lane that the state has one for."""

    mix: Mixed
    after: tuple[Stage, ...]
    cursors: dict[int, Cursor]

    @property
    def keeps_count(self) -> bool:
        """Whether a lane has drawn at least as many records as it has delivered."""
        return all(isinstance(stage, Mapped | Shuffling) for stage in self.after)

    def drawn(self, position: Position, lanes: int, has_cursors: bool) -> float:
        """The position of the mix from which on nothing was delivered. Infinite if the state cannot tell."""
        keeps_count = self.keeps_count
        if position.micro or (position.offset and not (has_cursors or keeps_count)):
            return math.inf
        begun = 0 if keeps_count else 1  # Other stages keep the cursor before the record that they are in.
        ends = [(taken + begun - 1) * lanes + lane + 1 for lane, (taken, _) in self.cursors.items()]
        return max([position.offset if keeps_count else 0, *ends])

    def buffered(self, lanes: int) -> int:
        """The most records past `drawn` that buffers may have been filled with."""
        lane = Lane(0, lanes, 0, cast(Any, None))
        return lanes * sum(stage.capacity(lane) for stage in self.after if isinstance(stage, Buffered))

    def restarted(self) -> list[str]:
        """The parts that have cursors, but only under another fingerprint."""
        keys = {key for _, of_parts in self.cursors.values() for key in of_parts}
        names = {key.rpartition("#")[0] for key in keys}
        parts = zip(self.mix.parts, self.mix.cursor_keys, strict=True)
        return [name for name, key in parts if name in names and key not in keys]


def has_changed(root: Stage, lanes: int, saved: Sequence[Any], position: Position, cursors: Cursors) -> bool:
    """Whether a mix differs from the saved one in what it has drawn. Raises if it may not, and warns of restarts."""
    mixes = list(_mixes(root, (), {lane: cursor for lane, (_, cursor) in cursors.items()}))
    may_change, is_changed = False, len(saved) != len(mixes)
    is_partial = sum(given * lanes + lane >= position.offset for lane, (given, _) in cursors.items()) < lanes
    for found, described in zip(mixes, saved, strict=False):
        may_change |= found.mix.may_change  # Then the mixes inside it may have come and gone too.
        was, now, drawn = _rows(described), found.mix.describe(), found.drawn(position, lanes, bool(cursors))
        if change := difference(was, now, drawn):
            if not may_change:
                raise changed_mix_error(change)
            is_changed = True
        elif (edit := first_edit(was, now)) is not None and position.offset and edit < drawn + found.buffered(lanes):
            warn(
                f"The mix's weights now differ from record {edit:,} on, and a buffer after the mix may have read that "
                "far. If it had, some of the records that it held are repeated or skipped.\n"
                "To rule that out, shuffle and pack each source before mixing, or make the change later."
            )
        elif edit is not None and not found.keeps_count and is_partial and edit < _UNEVEN * drawn:
            warn(
                f"The mix's weights now differ from record {edit:,} on, and this state does not tell how far the lanes "
                "of other ranks had drawn. If one was past that, some of its records are repeated or skipped.\n"
                "To rule that out, save loader.gather_state(), called on every rank, or make the change later."
            )
    if is_changed and position.micro:
        raise StateError("The mix has changed, and this state lies inside a step.\nUse a state from the end of one.")
    if restarted := [name for found in mixes for name in found.restarted()]:
        warnings.warn(restart_warning(restarted), stacklevel=1)  # On any rank, since each may hold other lanes.
    return is_changed


def _rows(described: Any) -> dict[str, Any]:
    items = described.items() if isinstance(described, Mapping) else ()
    return checked({"start": 0, "sources": {name: [*row, 0] for name, row in items if isinstance(row, list)}})[1]


def _mixes(stage: Stage, after: tuple[Stage, ...], cursors: Mapping[int, Cursor]) -> Iterator[_Found]:
    """In the order of `Stage.walk`."""
    if not isinstance(stage, Mixed):
        for parent in stage.parents:
            yield from _mixes(parent, (*after, stage), cursors)
        return
    own = {lane: found for lane, cursor in cursors.items() if (found := _outermost_mix_in(cursor))}
    yield _Found(stage, after, own)
    for part, key in zip(stage.parents, stage.cursor_keys, strict=True):
        yield from _mixes(part, (*after, stage), {lane: of_parts.get(key) for lane, (_, of_parts) in own.items()})


def _outermost_mix_in(cursor: Cursor) -> Cursor:
    """Each stage's cursor holds its parent's, and only a mix's holds a dict."""
    match cursor:
        case [int(), Mapping()]:
            return cursor
        case [*values]:
            return next(filter(None, map(_outermost_mix_in, values)), None)
    return None
