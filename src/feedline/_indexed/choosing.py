"""The tables of `take`, `split`, `sample` and `balance`: checked, built once and mapped by all."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline._cache.field_values import FieldValues
from feedline._cache.plans import Plans
from feedline._errors import DataError
from feedline._plan.choosing import Arrays, class_table, split_table, stratified, take_table, weight_table
from feedline._plan.keys import ORDER_VERSION, derive
from feedline._plan.order import Order
from feedline._plan.permutation import permute
from feedline._storage.array_file import ArrayFile
from feedline._storage.stored_arrays import StoredArrays

_LAYOUT = [1, ORDER_VERSION]


class Deferred:
    """A table that is made at first use. It then forgets how, so that workers do not need the user's function."""

    def __init__(self, make: Callable[[], StoredArrays]) -> None:
        self._table: StoredArrays | Callable[[], StoredArrays] = make

    @property
    def metadata(self) -> Mapping[str, Any]:
        return self._made.metadata

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._made[name]

    @property
    def _made(self) -> StoredArrays:
        if not isinstance(table := self._table, StoredArrays):
            self._table = table = table()
        return table


def of_ids(ids: Any, length: int | None) -> StoredArrays:
    remedy = "For a mask, pass np.flatnonzero(mask). For the first n records, use [:n]."
    given = _flat(ids, "iu", "take needs a list or an array of whole numbers", remedy)
    for index in np.flatnonzero((given < 0) | (given >= (1 << 62 if length is None else length)))[:1]:
        data = "an endless dataset" if length is None else f"a dataset of length {length}"
        raise IndexError(f"ids[{index}] is {given[index]}, which is out of range for {data}.\nIds count from 0.")
    positions = np.ascontiguousarray(given, "<i8")
    digest = _digest(positions)

    def build() -> ArrayFile:
        arrays, facts = take_table(positions.copy())
        return ArrayFile(arrays, facts | {"name": f"<{len(positions)} ids, {digest[:8]}>"})

    return Plans(digest, None).table(["take", _LAYOUT], len(positions), build, "storing the ids of take()")


def of_split(order: Order, fraction: float, seed: int, values: FieldValues | None) -> StoredArrays:
    length = order.length or 0
    count, plans = round(fraction * length), Plans("", None) if values is None else values.plans

    def build() -> ArrayFile:
        if values is None:
            held, by = permute(np.arange(count), length, derive(seed, "split")), ""
        else:
            classes, by = _classes(values), f", stratify=<{values.digest[:8]}>"
            held = classes["members"][stratified(np.diff(classes["bounds"]), count, seed)]
        return ArrayFile(split_table(held), {"name": f"<{count} records>, seed={seed}{by}"})

    return plans.table(["split", _LAYOUT, length, count, seed], length, build, "splitting the records")


def of_weights(weights: Any, length: int) -> StoredArrays:
    given = _flat(weights, "biuf", "sample needs a list or an array of numbers", "Or name a field that holds them.")
    if len(given) != length:
        raise ValueError(f"sample got {len(given):,} weights for {length:,} records.\nGive one for each record.")
    numbers = np.ascontiguousarray(given, "<f8")

    def checked() -> NDArray[np.float64]:
        for index in np.flatnonzero(~np.isfinite(numbers) | (numbers < 0))[:1]:
            raise ValueError(f"weights[{index}] is {numbers[index]}.\nEach weight must be a finite number from 0 up.")
        if not numbers.any():
            raise ValueError("sample has nothing to draw.\nAt least one weight must be above 0.")
        return numbers

    return _drawing("sample", length, Plans(_digest(numbers), None), lambda: weight_table(checked()))


def of_field_weights(values: FieldValues) -> StoredArrays:
    def checked() -> NDArray[np.float64]:
        numbers = values.numbers
        for index in np.flatnonzero(np.isinf(numbers) | (numbers < 0))[:1].tolist():
            raise DataError(
                f"{values.locate(index)}: field {values.key!r} is {numbers[index]}.\n"
                "Each weight must be a finite number from 0 up."
            )
        if not (numbers > 0).any():
            raise DataError(f"Field {values.key!r} is 0 in every record.\nAt least one weight must be above 0.")
        return numbers

    return _drawing("sample", len(values), values.plans, lambda: weight_table(checked()))


def of_classes(values: FieldValues) -> StoredArrays:
    table = _classes(values)
    if len(table["bounds"]) < 3:
        raise DataError("balance() has no records to draw.\nCheck the dataset's paths and filters.")
    return table


def _classes(values: FieldValues) -> StoredArrays:
    return _drawing("balance", len(values), values.plans, lambda: class_table(values.codes, len(values.distinct)))


def _drawing(verb: str, records: int, plans: Plans, arrays: Callable[[], Arrays]) -> StoredArrays:
    facts = {"name": f"<{plans.digest[:8]}>", "records": records}
    return plans.table([verb, _LAYOUT], records, lambda: ArrayFile(arrays(), facts), f"making the table for {verb}()")


def _flat(values: Any, kinds: str, wanted: str, remedy: str) -> NDArray[Any]:
    """`values` as an array of one dimension and one of these NumPy kinds."""
    array = np.arange(values.start, values.stop, values.step) if isinstance(values, range) else np.asarray(values)
    if array.ndim != 1 or (array.dtype.kind not in kinds and len(array)):
        found = f"{array.dtype} of shape {array.shape}" if array.ndim else f"one {type(values).__name__}"
        raise TypeError(f"{wanted}, not {found}.\n{remedy}")
    return array


def _digest(array: NDArray[Any]) -> str:
    from xxhash import xxh3_128_hexdigest

    return xxh3_128_hexdigest(array.data)
