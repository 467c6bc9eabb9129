"""The saved state: a position, and enough about the data to refuse a resume that would be wrong."""

import json
import reprlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from feedline._engine.batching import Ramped
from feedline._engine.program import Program
from feedline._errors import StateError, is_count, shortened
from feedline._loader.distributed_checkpoint import Template
from feedline._ops.context import Cursors
from feedline._plan.keys import ORDER_VERSION, derive
from feedline._plan.schedule import Position, Schedule

STATE_VERSION = 2
"""That of a state with JSON text in "lanes". All others are still written as version 1."""

MAX_DEPTH = 200
MAX_VALUES = 10**7

_OR_START_AGAIN = "or leave the state out to start again."


class Progress(NamedTuple):
    """What a shard has received."""

    position: Position
    finished: bool = False
    """Whether `position` is the end of its epoch."""
    split: tuple[int, int] | None = None
    """Shards and accumulation, which matter only inside a step."""
    lanes: Cursors | None = None
    """A stream's cursors. A dataset's lanes follow from its position."""


def identity(program: Program, steps: int | None, position: Position | None = None) -> dict[str, Any]:
    """With a position, it holds only the past of a batch schedule, which leaves the future free to change."""
    facts, grouping = program.identity(), program.batching.grouping
    if position is not None and isinstance(grouping, Ramped):
        grouping = grouping.before(program.schedule().order, position)
    return facts | {
        "fingerprint": _digest(facts["fingerprint"]),
        "order": _short(facts["order"]),
        "batching": grouping.signature,
        "laps": program.batching.laps,
        "steps": steps,
    }


def mix_entry(program: Program) -> dict[str, Any]:
    return {"mix": mix} if (mix := program.mix_state()) else {}


def save(progress: Progress, program: Program, steps: int | None) -> dict[str, Any]:
    state = {
        "version": 1,
        "order_version": ORDER_VERSION,
        **progress.position._asdict(),
        "finished": progress.finished,
        "split": list(progress.split) if progress.split and progress.position.micro else None,
        "lanes": _saved_lanes(progress.lanes) if progress.lanes else None,
        "data": identity(program, steps, progress.position),
        **mix_entry(program),
    }
    if program.is_planned and "mix" in state:
        # For `saved_mix`. A new key would make DCP refuse older checkpoints, and a dataset has no other use for this.
        state |= {"version": STATE_VERSION, "lanes": json.dumps(state["mix"])}
    return state


def with_cursors_as_text(state: dict[str, Any], owner: str) -> dict[str, Any]:
    """For DCP, which then stores each owner's cursors whole, and beside those of the others."""
    return state | {"version": STATE_VERSION, "lanes": {"shards": {owner: json.dumps(state["lanes"])}}}


def load(state: Any, program: Program, steps: int | None) -> Progress:
    """The progress in `state`, if it is well formed and was saved over the same data."""
    if not isinstance(state, Mapping) or "version" not in state or "order_version" not in state:
        raise StateError("This is not a feedline state.\nPass what Loader.state_dict() returned.")
    _require_bounded(state)
    for key, newest in (("version", STATE_VERSION), ("order_version", ORDER_VERSION)):
        if state[key] not in range(1, newest + 1):
            raise StateError(
                f"This state has {key} {_show(state[key])}, and this feedline reads up to {newest}.\n"
                f"Upgrade feedline, {_OR_START_AGAIN}"
            )
    position = Position(*(_field(state, key, is_count(state.get(key))) for key in Position._fields))
    data = identity(program, steps, position)
    saved = _field(state, "data", isinstance(state.get("data"), Mapping) and data.keys() <= state["data"].keys())
    is_extended = is_count(saved["steps"]) and 0 < saved["steps"] < (steps or 0)
    for key, value in data.items():
        if saved[key] != value and not (key == "steps" and is_extended):
            change = _change_of_kind(saved, data) or _difference(key, saved[key], value, program.record_inputs)
            raise StateError(f"This state was saved {change}, {_OR_START_AGAIN}")
    finished = _field(state, "finished", isinstance(state.get("finished"), bool))
    if steps and is_extended:
        position, finished = _in_longer_epochs(position, finished, saved["steps"], steps)
    lanes = _loaded_lanes(state)
    if not position.micro:
        return Progress(position, finished, None, lanes)
    split = state.get("split")
    shards, accumulate = _field(
        state, "split", isinstance(split, list | tuple) and len(split) == 2 and all(map(is_count, split))
    )
    _field(state, "micro", position.micro < accumulate and not finished)
    return Progress(position, finished, (shards, accumulate), lanes)


def saved_mix(state: Mapping[str, Any], program: Program) -> Any:
    """The state's "mix" entry, or the copy of it if the entry lists this program's sources in place of the saved ones.

    That happens when DCP loads into a state that is no `Template`, such as one from a `DataLoader`'s worker.
    """
    if not isinstance(state.get("lanes"), str):
        return state.get("mix")
    mix, copy = state.get("mix"), _parsed(state["lanes"])
    _field(state, "lanes", program.is_planned and bool(_sources(copy)))
    return copy if _sources(mix) == _sources(program.mix_state()) != _sources(copy) else mix


def resume_position(progress: Progress, schedule: Schedule) -> Position:
    """Where `schedule` goes on from `progress`, which may have been made under another split."""
    position, accumulate = progress.position, schedule.accumulate
    shards = schedule.shards
    if position.micro and progress.split is not None and progress.split != (shards, accumulate):
        raise StateError(
            f"This state was saved inside a step, on {progress.split[0]} shards with accumulate={progress.split[1]}, "
            f"and this loader has {shards} with accumulate={accumulate}.\n"
            "Resume with the same split, or from a state saved after a whole step."
        )
    left = schedule.steps.at(position.lap, position.offset).count(position.offset)
    if left is not None and left < 0:
        raise StateError(f"This state's offset, {position.offset}, lies past the data.\nUse another checkpoint.")
    if left is None and position.lap > schedule.at(position.epoch + 1).lap:
        raise StateError(f"This state's lap, {position.lap}, lies past its epoch.\nUse another checkpoint.")
    if obstacle := schedule.steps.obstacle(position.lap, position.offset):
        raise StateError(
            f"This state cannot go on under this split: {obstacle} Fewer shards can also finish the epoch."
        )
    return schedule.settled(position)


def _in_longer_epochs(position: Position, finished: bool, before: int, after: int) -> tuple[Position, bool]:
    """The same step of the run as an unbroken one with epochs of `after` steps numbers it, and whether it ends one."""
    epoch, step = divmod(position.epoch * before + position.step, after)
    if finished and epoch and not step:
        return position._replace(epoch=epoch - 1, step=after), True
    return position._replace(epoch=epoch, step=step), False


def _kind(data: Mapping[str, Any]) -> str:
    """What an `identity` was taken of. A stream's has no count and a blank fingerprint, since its order holds both."""
    if data["records"] is None and data["fingerprint"] == _digest(""):
        return "a mix of streams" if _show(data["order"]).startswith("mix(") else "a stream"
    return "a mix of datasets" if data["fingerprint"] == _digest("mix") else "a dataset"


def _change_of_kind(saved: Mapping[str, Any], found: Mapping[str, Any]) -> str | None:
    """It comes before any other difference, since those follow from it."""
    if (was := _kind(saved)) == (now := _kind(found)):
        return None
    are_mixes = "mix" in was and "mix" in now
    hint = " Packing a mix, or batching it by tokens, makes it one of streams." if are_mixes else ""
    return f"over {was}, and this loader has {now}.{hint}\nUse this data's own checkpoint or the earlier data to resume"


def _difference(key: str, saved: Any, found: Any, record_inputs: str | None) -> str:
    """How two values of `identity` differ, and the first half of the remedy."""
    was, now = _show(saved), _show(found)
    if key == "seed":
        before = "without a shuffle" if saved is None else f"with seed {was}"
        after = "not shuffled" if found is None else f"shuffled with seed {now}"
        remedy = "Remove the shuffle" if saved is None else f"Use seed {was}"
        return f"{before}, and the dataset is {after}.\n{remedy} to resume"
    if key in ("records", "fingerprint"):
        was, now = ("endless" if count == "None" else count for count in (was, now))
        what = f"{was} records, and the data has {now} records" if key == "records" else "other records"
        inputs = record_inputs or "the files' names, sizes or labels, or a pack() or cache() that is now left out"
        return f"over {what}. The difference is in {inputs}.\nUndo the change to resume"
    if key == "steps" and is_count(saved):
        return f"with steps={was}, and this loader has steps={now}.\nUse steps={was} or more to resume"
    if key == "batching" and "{" in was + now:
        return (
            f"after steps of {was}, and this loader's steps up to there are those of {now}.\n"
            "Change only the part of the schedule that has not been reached to resume"
        )
    if key == "laps":
        was, now = (f"the batches repeated {'endlessly' if n == 'None' else n + ' times'}" for n in (was, now))
    elif key == "steps":
        was, now = f"steps={was}", f"steps={now}"
    return f"with {was}, and this loader has {now}.\nUse {was} to resume"


def _require_bounded(state: Mapping[str, Any]) -> None:
    """Refuses a state past the limits of size and depth. It counts each level's values before it visits them."""
    level: list[Any] = [state]
    count = 0
    for _ in range(MAX_DEPTH):
        if (count := count + sum(map(len, level))) > MAX_VALUES:
            break
        values = (value for holder in level for value in (holder.values() if isinstance(holder, Mapping) else holder))
        if not (level := [value for value in values if isinstance(value, (dict, list, tuple))]):
            return
    raise StateError(
        f"This state is past the limit of {MAX_VALUES:,} values or {MAX_DEPTH} levels of nesting.\n"
        f"Use another checkpoint, {_OR_START_AGAIN}"
    )


def _saved_lanes(lanes: Mapping[int, Any]) -> dict[str, Any]:
    """The cursors with a checksum: a stage finds a damaged cursor only later, too late to refuse the state."""
    text = json.dumps({str(lane): cursor for lane, cursor in lanes.items()}, sort_keys=True, default=dict)
    return {"cursors": json.loads(text), "check": f"{derive(text):016x}"}


def _loaded_lanes(state: Mapping[str, Any]) -> dict[int, tuple[int, Any]] | None:
    match state.get("lanes"):
        case None | str():
            return None
        case {"shards": Mapping() as shards} if shards:
            parts = [_sound_cursors(_parsed(text)) for text in shards.values()]
        case saved:
            parts = [_sound_cursors(saved)]
            if None in parts and isinstance(state, Template):
                return None  # DCP has spliced several ranks' cursors, so the lanes must be read again.
    _field(state, "lanes", None not in parts)
    # A shard also passes on old cursors of the lanes that it does not read, so the furthest of each lane wins.
    return dict(sorted((item for part in parts if part for item in part.items()), key=lambda item: item[1][0]))


def _sound_cursors(saved: Any) -> dict[int, tuple[int, Any]] | None:
    try:
        lanes = {int(lane): (int(given), cursor) for lane, (given, cursor) in saved["cursors"].items()}
        return lanes if _saved_lanes(lanes)["check"] == saved["check"] else None
    except (AttributeError, KeyError, OverflowError, RecursionError, TypeError, ValueError):
        return None


def _parsed(text: Any) -> dict[str, Any] | None:
    """The dict that a state holds as JSON text, or None if that is malformed."""
    try:
        value = json.loads(text)
    except (RecursionError, TypeError, ValueError):
        return None
    if not isinstance(value, dict):
        return None
    _require_bounded(value)
    return value


def _sources(mix: Any) -> set[str]:
    return set(mix["sources"]) if isinstance(mix, Mapping) and isinstance(mix.get("sources"), Mapping) else set()


def _field(state: Mapping[str, Any], key: str, is_sound: bool) -> Any:
    if not is_sound:
        found = f"is {_show(state[key])}" if key in state else "is missing"
        raise StateError(f"This state is damaged: {key!r} {found}.\nUse another checkpoint, {_OR_START_AGAIN}")
    return state[key]


def _show(value: Any) -> str:
    try:
        return shortened(value if isinstance(value, str) else reprlib.repr(value))
    except ValueError:
        return "a number of thousands of digits"


def _digest(fingerprint: str) -> str:
    return f"{derive(fingerprint):016x}"


def _short(text: str) -> str:
    return text if len(text) <= 200 else f"{text[:180]}...{derive(text):016x}"
