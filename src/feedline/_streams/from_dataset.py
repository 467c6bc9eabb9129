"""The stages that stand for a dataset."""

from dataclasses import replace

from feedline._indexed.mix import Mix
from feedline._ops.chain import Chain
from feedline._ops.pairs import refuse_in_stream
from feedline._ops.reader import Reader
from feedline._plan.lanes import Windowed
from feedline._plan.order import AsStored, Order, Repeated
from feedline._sources.source import BlockSource
from feedline._streams.mapped import Mapped
from feedline._streams.mixed import Mixed
from feedline._streams.reading import FromBlocks, FromPlan
from feedline._streams.stage import Cycled, Stage


def stage_of(reader: Reader, order: Order, lanes: int) -> Stage:
    """Files that are read in order, or shuffled by windows, need no index. Any other order follows the plan."""
    source, chain = reader.source, reader.chain
    refuse_in_stream(chain.operations)
    if isinstance(order, Repeated):
        stage = stage_of(reader, order.parent, lanes)
        return stage.cycling() if order.times is None else Cycled(stage, order.times)
    if isinstance(source, Mix) and source.size is None and isinstance(order, AsStored):
        parts = {name: stage_of(*part, lanes).cycling() for name, part in source.parts.items()}
        mixed = Mixed(parts, tuple(source.weights), source.may_change, source.later, source.tag)
        return Mapped(mixed, chain=chain) if chain.operations else mixed
    if isinstance(source, BlockSource) and isinstance(order.parent if isinstance(order, Windowed) else order, AsStored):
        window = order.window if isinstance(order, Windowed) else 1
        return FromBlocks(Reader(source.unindexed()), lanes, window, order.seed, chain=chain, own_seed=reader.seed)
    return FromPlan(replace(reader, chain=Chain()), order, chain=chain, own_seed=reader.seed)
