"""Checks feedline's promises on your own pipeline."""

import itertools
import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline._describing import changed
from feedline._engine.batching import Batching, Ramped
from feedline._errors import printable
from feedline._indexed.groups import ByGroup
from feedline._loader.loader import Loader, runner_of
from feedline._loader.shard import Shard
from feedline._pipeline.dataset import Dataset
from feedline._pipeline.pipeline import is_batched, program_of
from feedline._pipeline.stream import Stream

__all__ = ["check"]

_Step = list[Any]
_BATCH = 12
_OF_SPEED = "A step of|.* have no cursor|This stream has .* lanes for"  # Warnings that concern no promise.
_IMPURE = (
    "A function or source depends on something besides its record: state kept between calls, the clock, or a "
    "generator of its own. Draw random numbers from the one that random_map passes."
)


def check(data: Dataset | Stream, *, steps: int = 6, shards: Sequence[int] = (2, 3), workers: int = 2) -> None:
    """Raises `AssertionError`, naming the step and the field, unless the pipeline keeps the promises.

    It reads the first `steps` steps of two epochs several times, and compares a plain run with another, with one on
    `workers` processes, with ones on each count of `shards`, and with resumed ones. Unbatched data is batched first.
    It warns if a collator, or a map after `batch`, gives a record other values on more shards.
    """
    if not isinstance(data, Dataset | Stream):
        raise TypeError(f"check takes a feedline dataset or stream, not a {type(data).__name__}.")
    data = data if is_batched(data) else data.batch(_BATCH)
    batching = program_of(data).batching
    records = changed(data, _batching=replace(Batching.of(batching.grouping, list), laps=batching.laps))
    for epoch in (0, 1):
        expected = _Job(data, epoch, steps).take(steps)
        _compare(expected, _Job(data, epoch, steps).take(steps), f"epoch {epoch} when read again")
        if workers and epoch == 0:
            job = _Job(data, epoch, steps, workers=workers, executor="process")
            _compare(expected, job.take(steps), f"epoch {epoch} in worker processes")
        for count in (1, *shards):
            if _can_split(data, count):
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", _OF_SPEED)
                    _check_split(records, epoch, count, steps)
                    if batching.runs_user_code and epoch == 0 and count > 1:
                        _warn_of_changed_rows(data, records, count, steps)


def _loader(data: Dataset | Stream, shard: Shard, steps: int, **options: Any) -> Loader:
    """A batch schedule needs epochs of a number of steps. Other data keeps its own."""
    is_ramped = isinstance(program_of(data).batching.grouping, Ramped)
    return Loader(data, shard=shard, steps=steps if is_ramped else None, **options)


def _can_split(data: Dataset | Stream, shards: int, lap: int = 0, offset: int = 0) -> bool:
    if isinstance(grouping := program_of(data).batching.grouping, ByGroup) and grouping.per_shard and shards > 1:
        return False  # Larger steps take the groups in another sequence, so there is nothing to compare.
    try:
        return not runner_of(_loader(data, Shard(0, shards), 1)).schedule().steps.obstacle(lap, offset)
    except ValueError:  # The shards do not divide `per_step`.
        return False


def _check_split(data: Dataset | Stream, epoch: int, shards: int, steps: int) -> None:
    expected = _Job(data, epoch, steps).take(steps)
    _compare_records(data, expected, _Job(data, epoch, steps, shards).take(steps), f"epoch {epoch} on {shards} shards")

    stopped = _Job(data, epoch, steps)
    head = stopped.take(max(1, min(steps, stopped.length or steps) // 2))
    state = json.loads(json.dumps(stopped.loaders[0].state_dict()))
    if not state["finished"] and _can_split(data, shards, state["lap"], state["offset"]):
        found = head + _Job(data, epoch, steps, shards, state).take(steps - len(head))
        _compare_records(data, expected, found, f"epoch {epoch} resumed on {shards} shards")


def _compare_records(data: Dataset | Stream, expected: list[_Step], found: list[_Step], run: str) -> None:
    """Compares the records that both runs reached, since steps may grow with the number of shards."""
    pairs = [(_records([was]), _records([now])) for was, now in zip(expected, found, strict=False)]
    # A step is sorted by lane, so steps of different sizes hold their records in different orders.
    if getattr(program_of(data).schedule().steps.at(0, 0), "lanes", 1) > 1:
        pairs = list(itertools.takewhile(lambda pair: len(pair[0]) == len(pair[1]), pairs))
    was, now = ([record for pair in pairs for record in pair[side]] for side in (0, 1))
    _compare(was[: len(now)], now[: len(was)], run, "record")


def _warn_of_changed_rows(data: Dataset | Stream, records: Dataset | Stream, shards: int, steps: int) -> None:
    """Only a warning, since that is allowed: these functions see one micro-batch."""
    for (record, row), (same, other) in zip(*(_rows(data, records, each, steps) for each in (1, shards)), strict=False):
        fields = [field for field in row if field in other and not _equal_but_for_padding(row[field], other[field])]
        if fields and dict(_leaves(record, "")) == dict(_leaves(same, "")):
            warnings.warn(
                f"A record's {printable(fields[0]) or 'value'} differs between 1 and {shards} shards: the collator, or "
                "a map after batch(), draws random numbers or mixes records.\n"
                "Do that before batch(), with random_map() or feedline.vision.Mixup.",
                stacklevel=3,
            )
            return


def _rows(data: Dataset | Stream, records: Dataset | Stream, shards: int, steps: int) -> Iterator[tuple[Any, Any]]:
    """Each record, and its row in each array of its batch."""
    batches, lists = (itertools.chain(*_Job(each, 0, steps, shards).take(steps)) for each in (data, records))
    for batch, listed in zip(batches, lists, strict=True):
        listed = listed["data"] if isinstance(listed, dict) else listed
        arrays = {field: leaf for field, leaf in _values(batch, "") if np.shape(leaf)[:1] == (len(listed),)}
        for index, record in enumerate(listed):
            yield record, {field: array[index] for field, array in arrays.items() if field != "['valid']"}


def _equal_but_for_padding(a: NDArray[Any], b: NDArray[Any]) -> bool:
    sides = np.minimum(a.shape, b.shape) if a.ndim == b.ndim else ()
    starts, ends = tuple(slice(side) for side in sides), tuple(slice(-side, None) for side in sides)
    return any(_equal_but_for_rounding(a[part], b[part]) for part in (starts, ends))


def _equal_but_for_rounding(a: NDArray[Any], b: NDArray[Any]) -> bool:
    """A product of matrices, or a Fourier transform, sums in an order that depends on the number of rows."""
    if a.dtype.kind == b.dtype.kind == "f" and a.shape == b.shape:
        return np.allclose(a, b, 0, 1e-4 * np.abs(a).max(initial=0, where=np.isfinite(a)), equal_nan=True)
    return a.tobytes() == b.tobytes()


class _Job:
    """Every shard's loader, in lockstep."""

    def __init__(
        self, data: Dataset | Stream, epoch: int, steps: int, shards: int = 1, state: Any = None, **options: Any
    ) -> None:
        options.setdefault("workers", 0)
        self.loaders = [_loader(data, Shard(index, shards), steps, **options) for index in range(shards)]
        self.length = None if state else runner_of(self.loaders[0]).outline().steps_per_epoch
        for loader in self.loaders:
            loader.set_epoch(epoch)
            if state:
                loader.load_state_dict(state)

    def take(self, steps: int) -> list[_Step]:
        with ExitStack() as stack:
            each = self.loaders[0].accumulate
            taken = [list(itertools.islice(stack.enter_context(loader), steps * each)) for loader in self.loaders]
        counts = {len(batches) // each for batches in taken} | ({min(steps, self.length)} if self.length else set())
        if len(counts) > 1:
            raise AssertionError(f"The shards' numbers of steps, and len(loader), disagree: {sorted(counts)}.")
        return [
            [batch for batches in taken for batch in batches[at : at + each]] for at in range(0, len(taken[0]), each)
        ]


def _records(steps: list[_Step]) -> list[Any]:
    return [record for step in steps for batch in step for record in _without_padding(batch)]


def _without_padding(batch: Any) -> Iterator[Any]:
    return itertools.compress(batch["data"], batch["valid"]) if isinstance(batch, dict) else iter(batch)


def _compare(expected: list[Any], found: list[Any], run: str, unit: str = "step") -> None:
    for number, pair in enumerate(itertools.zip_longest(expected, found)):
        was, now = (dict(_leaves(side[0] if unit == "step" and side and len(side) == 1 else side, "")) for side in pair)
        for field in was | now:
            if was.get(field) != now.get(field):
                where = printable(f" in {field}") if field else ""
                raise AssertionError(f"{unit.capitalize()} {number} of {run} differs{where}.\n{_IMPURE}")


def _leaves(value: Any, field: str) -> Iterator[tuple[str, object]]:
    """`_values`, in a form that `==` compares exactly, NaN included."""
    for path, leaf in _values(value, field):
        yield path, leaf if isinstance(leaf, str) else (leaf.shape, leaf.dtype, leaf.tobytes())


def _values(value: Any, field: str) -> Iterator[tuple[str, Any]]:
    """Each nested value and its path: an array, or else its `repr`."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _values(item, f"{field}[{key!r}]")
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _values(item, f"{field}[{index}]")
    elif hasattr(value, "detach"):
        yield from _values(value.detach().cpu().double().numpy(), field)
    elif hasattr(value, "__array__") or hasattr(value, "__array_interface__"):
        array = np.asarray(value)
        if array.dtype.hasobject or not array.ndim:
            yield from _values(array.tolist(), field)
        else:
            yield field, array
    elif " at 0x" in repr(value) or hasattr(value, "__dataclass_fields__"):
        yield from _values(getattr(value, "__dict__", None), field)
    else:
        yield field, repr(value)
