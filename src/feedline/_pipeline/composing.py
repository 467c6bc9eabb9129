"""The functions that start a pipeline from other datasets, or from code."""

import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, cast, overload

from feedline._arguments import require_callable, whole_number
from feedline._cache.cached import Shared
from feedline._describing import changed, described
from feedline._indexed.concat import Concatenated
from feedline._indexed.mix import Mix, Part, common_lanes
from feedline._indexed.program import DatasetProgram
from feedline._indexed.zipped import Zipped
from feedline._log import warn
from feedline._pipeline.dataset import Dataset
from feedline._pipeline.mix_weights import Weights, checked_weights
from feedline._pipeline.pipeline import Pipeline, is_batched, program_of
from feedline._pipeline.stream import Stream
from feedline._plan.lanes import DEFAULT_LANES
from feedline._plan.mixing import Entries, whole_weights
from feedline._plan.order import AsStored
from feedline._streams.generated import Generated
from feedline._streams.mixed import Mixed
from feedline._streams.program import StreamProgram


@described
def shared(build: Callable[[], Any], name: str) -> Dataset:
    """The records that `build()` returns or yields. One process stores them at first use, and all map that one copy.

    They are kept for later runs, until `name` or the function changes.
    """
    require_callable("shared", build)
    if not (isinstance(name, str) and name):
        raise TypeError(f"shared takes a name for the records, not {name!r}.")
    return Dataset(Shared(build, name))


@overload
def mix(  # type: ignore[overload-overlap]
    sources: Mapping[str, Dataset],
    weights: Weights | None = None,
    size: int | None = None,
    *,
    temperature: float | None = None,
    may_change: bool = False,
    tag: str | None = None,
) -> Dataset: ...
@overload
def mix(
    sources: Mapping[str, Dataset | Stream], weights: Weights, *, may_change: bool = False, tag: str | None = None
) -> Stream: ...
@described
def mix(
    sources: Mapping[str, Dataset | Stream],
    weights: Weights | None = None,
    size: int | None = None,
    *,
    temperature: float | None = None,
    may_change: bool = False,
    tag: str | None = None,
) -> Dataset | Stream:
    """Records of each source in exact proportion, as a `Stream` if any is one. Each cycles through its own epochs.

    Args:
        sources: Unbatched datasets or streams by name. Pack them first to weigh tokens instead of records.
        weights: A number for each name, or a schedule: a dict from the number of records drawn so far to the weights
            from then on. By default each source's length to the power of `1 / temperature`.
        size: Records in an epoch, each going on where the last stopped. By default the mix is endless.
        temperature: 1, the default, keeps the natural proportions, and a higher one evens them out.
        may_change: Whether a state saved with other weights or sources may load. Each source goes on where it was.
            A schedule that differs only in what is still to come always loads.
        tag: A field to add to each record, with its source's name.
    """
    if not (isinstance(sources, Mapping) and sources and all(isinstance(name, str) for name in sources)):
        raise TypeError('mix takes datasets by name, as in mix({"web": web, "code": code}).')
    for name, source in sources.items():
        if not isinstance(source, Pipeline) or is_batched(source):
            raise TypeError(f"mix takes unbatched datasets, and {name!r} is not one.\nBatch the mix instead.")
        if weights is None and (program_of(source).is_endless or isinstance(source, Stream)):
            raise ValueError(f"{name!r} has no length to be weighed by.\nPass weights=.")
    if temperature is not None and (weights is not None or not 0 < temperature <= math.inf):
        raise ValueError("mix takes either weights, or a temperature above 0.")
    if not (tag is None or (isinstance(tag, str) and tag)):
        raise TypeError(f'tag takes the name of a field, as in tag="source", not {tag!r}.')
    first, later = (None, ()) if weights is None else checked_weights(sources, weights)
    datasets = {
        name: each for name, source in sources.items() if isinstance(each := program_of(source), DatasetProgram)
    }
    if len(datasets) < len(sources):
        assert first is not None
        if size is not None:
            raise ValueError("A mix of streams has no size.\nPass steps= to the loader instead.")
        return _mix_streams(sources, first, may_change, later, tag)
    mixed = Mix(
        {name: Part(program.reader, program.order) for name, program in datasets.items()},
        first,
        temperature or 1,
        size if size is None else whole_number("size", size),
        may_change,
        later,
        tag,
    )
    return changed(Dataset(mixed), _order=AsStored(None if size is None else mixed, mixed.lanes))


@described
def concat(datasets: Sequence[Dataset]) -> Dataset:
    """The datasets' records end to end. Each keeps its own operations and its own order."""
    if not (isinstance(datasets, Sequence) and datasets):
        raise TypeError("concat takes a list of one or more datasets, as in concat([a, b]).")
    if not all(isinstance(each, Dataset) and not is_batched(each) for each in datasets):
        raise TypeError("concat takes unbatched datasets.\nCall stream() and batch() after it, not before.")
    programs = [cast(DatasetProgram, program_of(each)) for each in datasets]
    if any(program.is_endless for program in programs):
        raise ValueError("concat needs an end to each dataset.\nCall repeat() after it, and give a mix() a size.")
    if any(program.reader.chain.skip_limit is not None for program in programs):
        raise ValueError(
            "skip_errors() before concat() would draw stand-ins from all of its dataset, even across a later split or "
            "group.\nMove it after concat(), or cache() that dataset, which leaves its bad records out."
        )
    joined = Concatenated([(program.reader, program.order) for program in programs])
    if clash := joined.clash_of_classes():
        warn(
            f"The datasets in concat() number their classes differently: {clash}.\n"
            "Give them the same class folders, even if some are empty, or renumber the labels with map()."
        )
    return changed(Dataset(joined), _order=AsStored(joined, max(program.order.lanes for program in programs)))


@described
def zip(*datasets: Dataset) -> Dataset:
    """Each record has the fields of all the datasets' records at its position, as for the two sides of a translation.

    Unequal lengths and fields of one name are errors. Shuffle, filter and skip errors after it, so that pairs stay
    together.
    """
    if len(datasets) < 2 or not all(isinstance(each, Pipeline) for each in datasets):
        raise TypeError('zip takes two or more datasets, as in zip(lines("a.de").rename(text="de"), lines("a.en")).')
    if not all(isinstance(each, Dataset) and not is_batched(each) for each in datasets):
        raise TypeError("zip takes unbatched datasets.\nCall stream() and batch() after it, not before.")
    programs = [cast(DatasetProgram, program_of(each)) for each in datasets]
    if any(program.is_endless for program in programs):
        raise ValueError("zip needs an end to each dataset.\nCall repeat() after it, not before.")
    if any(program.reader.skip_limit for program in programs):
        raise ValueError(
            "skip_errors() before zip() would put another record on one side of a pair alone.\nMove it after zip()."
        )
    if len({program.order.seed for program in programs}) > 1:
        warn(
            "The datasets in zip() are not shuffled alike, so their records are paired at random.\n"
            "To keep pairs together, call shuffle() after zip()."
        )
    return Dataset(Zipped([(program.reader, program.order) for program in programs]))


@described
def stream(factory: Callable[..., Iterable[Any]] | Iterable[Any], lanes: int = DEFAULT_LANES) -> Stream:
    """What `factory(lane, lanes)` yields for each lane. It must yield the same each time, on every rank.

    A factory with no parameters, or an iterable dataset, is dealt out over the lanes: each rank then reads all of it.
    A resume uses the iterable's `state_dict` if it has one, and else reads it again.
    """
    lanes = whole_number("lanes", lanes)
    if isinstance(factory, Iterator):
        raise TypeError("An iterator can be read only once.\nPass the function that makes it, without calling it.")
    if isinstance(factory, Iterable) and not isinstance(factory, type):
        return Stream(Generated(partial(_itself, factory), False, lanes), lanes)
    require_callable("stream", factory)
    signature = inspect.signature(factory)
    by_lane = _takes(signature, 0, lanes) and (not _takes(signature) or "lane" in signature.parameters)
    if not (by_lane or _takes(signature)):
        raise TypeError(f"stream takes a function of (lane, lanes) or of nothing, not of {signature}.")
    return Stream(Generated(factory, by_lane, lanes), lanes)


def _mix_streams(
    sources: Mapping[str, Dataset | Stream],
    weights: Mapping[str, float],
    may_change: bool,
    later: Entries,
    tag: str | None,
) -> Stream:
    programs = {name: cast(DatasetProgram | StreamProgram, program_of(source)) for name, source in sources.items()}
    lanes = common_lanes({name: program.lanes for name, program in programs.items() if program.lanes})
    parts = {
        name: cast(StreamProgram, program_of(sources[name].stream(lanes))).as_part_of_mix() for name in sorted(sources)
    }
    return Stream(Mixed(parts, tuple(whole_weights([weights[name] for name in parts])), may_change, later, tag), lanes)


def _itself(iterable: Iterable[Any]) -> Iterable[Any]:
    return iterable


def _takes(signature: inspect.Signature, *arguments: int) -> bool:
    try:
        signature.bind(*arguments)
    except TypeError:
        return False
    return True
