"""The orders of a dataset after `take`, `split`, `sample` and `balance`, and what may not come before them."""

from collections.abc import Sequence
from functools import partial
from numbers import Real
from typing import Any

from numpy.typing import NDArray

from feedline._arguments import whole_number
from feedline._cache.field_values import FieldValues
from feedline._indexed import choosing as tables
from feedline._ops.reader import Reader
from feedline._plan.choosing import Balanced, Drawn, Sampled, SplitOff, Table, Taken
from feedline._plan.order import Order, Reshuffled, Sliced


def sliced(order: Order, positions: range) -> Order:
    return _reshuffled(Sliced(order, positions), order.seed)


def taken(order: Order, ids: Sequence[int] | NDArray[Any]) -> Order:
    return _reshuffled(Taken(order, tables.of_ids(ids, order.length)), order.seed)


def split(reader: Reader, order: Order, fraction: float, seed: int, stratify: str | None) -> tuple[Order, Order]:
    """The rest and the held-out part."""
    base = _steady_base(reader, order, "split")
    if not (isinstance(fraction, Real) and 0 < fraction < 1):
        raise ValueError(f"split takes the fraction to hold out, above 0 and below 1, not {fraction!r}.")
    if reader.records.repeats_records:
        raise ValueError(
            "split() after a repeat inside concat() would put copies of one record in both parts.\n"
            "Split each dataset first, and then repeat and join those to train on."
        )
    values = None if stratify is None else _values(reader, base, stratify, "split")
    table = tables.Deferred(partial(tables.of_split, base, float(fraction), seed, values))
    return order.over(SplitOff(base, table, False)), order.over(SplitOff(base, table, True))


def sampled(
    reader: Reader, order: Order, weights: str | Sequence[float] | NDArray[Any], size: int | None, seed: int
) -> Drawn:
    base = _steady_base(reader, order, "sample")
    if isinstance(weights, str):
        table = tables.Deferred(partial(tables.of_field_weights, _values(reader, base, weights, "sample")))
        return _drawn(Sampled, order, table, size, seed)
    if order is not base and not isinstance(order, Reshuffled):
        raise ValueError(
            "After shuffle() or repeat(), it is not clear which record each weight is for.\n"
            "Call sample() before them. It draws in a random order, so it needs no shuffle."
        )
    return _drawn(Sampled, order, tables.of_weights(weights, base.length or 0), size, seed)


def balanced(reader: Reader, order: Order, key: str, size: int | None, seed: int) -> Drawn:
    values = _values(reader, _steady_base(reader, order, "balance"), key, "balance")
    return _drawn(Balanced, order, tables.Deferred(partial(tables.of_classes, values)), size, seed)


def _reshuffled(part: Order, seed: int | None) -> Order:
    """Some positions of epoch 0. Those of shuffled data get a new order in each later epoch."""
    return part if seed is None else Reshuffled(part, seed)


def _steady_base(reader: Reader, order: Order, method: str) -> Order:
    """The order to choose from, in which a position is the same record in every epoch."""
    if variation := order.base.variation or reader.records.reordering:
        raise ValueError(f"{method}() cannot come after {variation}.\nMove it before.")
    return order.base


def _values(reader: Reader, base: Order, key: str, method: str) -> FieldValues:
    if not isinstance(key, str):
        argument = "stratify=" if method == "split" else method
        raise TypeError(f"{argument} takes the name of a field, such as 'label', not a {type(key).__name__}.")
    return FieldValues(reader, base, key, f"{method}()")


def _drawn(kind: type[Drawn], order: Order, table: Table, size: int | None, seed: int) -> Drawn:
    if order.passes != 1:
        raise ValueError(f"{kind.verb}() draws from each record once.\nCall it before repeat(), or pass size=.")
    size, seed = size if size is None else whole_number("size", size), whole_number("seed", seed, least=None)
    return kind(order.base, table, size, seed, order.seed)
