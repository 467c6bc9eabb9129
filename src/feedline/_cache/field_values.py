"""Each record's value in one field, read where that is cheapest."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline._cache.field_chunks import AT_ONCE, encode, joined
from feedline._cache.identity import identity_of
from feedline._cache.passes import Pass
from feedline._cache.plans import Plans, root_of
from feedline._cache.summary import SUMMARY, open_summary, write_summary
from feedline._errors import DataError, shortened
from feedline._ops.fields import FieldOperation, Select
from feedline._ops.reader import Reader
from feedline._ops.skipping import SkipErrors
from feedline._plan.order import Order
from feedline._records import cells
from feedline._records.needs import Needs
from feedline._storage.array_file import ArrayFile, ArrayWriter, Metadata
from feedline._storage.cache_errors import with_retries
from feedline._storage.cache_folder import cache_folder
from feedline._storage.stored_arrays import StoredArrays, write

_VERSION = 1


@dataclass(frozen=True)
class _Field(Select):
    """Tells the source which field to parse, and names the user's call if a record lacks it."""

    verb: str = field(kw_only=True)

    @property
    def identity(self) -> object:
        return super().__str__()

    def __str__(self) -> str:
        return self.verb


class FieldValues:
    """One value for each position of `order`: a number, a string, or a tuple of these.

    They come from one stored pass, which runs only the operations that the field depends on, over no more of the
    source than those need. So a label costs no image. `verb` is the method that asked, for messages.
    """

    def __init__(self, reader: Reader, order: Order, key: str, verb: str, version: str = "") -> None:
        self.key, self.verb, self._root = key, verb, root_of(reader)
        reader = reader.only(Needs(frozenset([key])))
        for operation in [each for each in reader.chain.operations if each.is_random][:1]:
            later = reader.chain.operations[reader.chain.operations.index(operation) :]
            remedy = f"Move the random part after {verb}."
            if own := [each.name for each in later if each.runs_user_code and each.writes is None]:
                remedy = f"Pass writes= to {', '.join(own)}, with the fields that it sets. Or move it after {verb}."
            raise ValueError(
                f"{verb} needs field {key!r} to be the same in every epoch, and it may depend on {operation.name}, "
                f"which draws random numbers.\n{remedy}"
            )
        changes_nothing = all(isinstance(each, FieldOperation | SkipErrors) for each in reader.chain.operations)
        is_quick = changes_nothing and reader.records.only_copies
        reader = replace(reader, chain=reader.chain.then(_Field((key,), verb=verb)))
        self._pass: Pass | None = Pass(reader, order, verb, version, workers=0 if is_quick else None)

    def __len__(self) -> int:
        return len(self._stored["values"])

    @property
    def digest(self) -> str:
        """A hash of all the values, however they were read."""
        return str(self._stored.metadata["digest"])

    @property
    def plans(self) -> Plans:
        return Plans(self.digest, self._root)

    @property
    def codes(self) -> NDArray[np.int32]:
        """For each position, the index of its value in `distinct`. A skipped record's is negative."""
        return self._classes.arrays["codes"]

    @cached_property
    def distinct(self) -> list[Any]:
        """The values that occur, sorted."""
        return self._table or list(self._classes.arrays["distinct"].tolist())

    @cached_property
    def numbers(self) -> NDArray[np.float64]:
        """For each position, its value as a number. A skipped record's is NaN."""
        return self.derive(["numbers"], self._write_numbers, f"storing field {self.key!r}").arrays["numbers"]

    def derive(self, what: list[Any], build: Callable[[ArrayWriter], Metadata], task: str) -> ArrayFile:
        """Arrays that follow from the values and the JSON in `what`, built once and mapped by all."""
        return self.plans.build_once(["field", _VERSION, *what], build, task)

    def locate(self, position: int) -> str:
        """The file and line of the record at this position, ready to print."""
        if self._pass is None:
            return f"record {position}"
        return self._pass.reader.locate(self._pass.picks(np.array([position])), 0)

    def __getstate__(self) -> dict[str, Any]:
        """Once they are read, a copy maps the stored values, and so does not need the user's function."""
        if "_stored" not in vars(self):
            return vars(self)
        return {"key": self.key, "verb": self.verb, "_root": self._root, "_pass": None, "_stored": self._stored}

    @cached_property
    def _stored(self) -> StoredArrays:
        over = self._pass
        assert over is not None
        if over.can_be_stored:
            folder = cache_folder() / "passes" / identity_of("FieldValues", _VERSION, over.key)
            task = f"storing the pass for {self.verb}"
            file = with_retries(folder, task, lambda: open_summary(folder) or self._build(over, folder))
            stored = StoredArrays(file, folder / SUMMARY)
        else:
            file = joined(over.in_memory(partial(encode, self.key, self.verb)), self.key, self.locate)
            plans = Plans(file.metadata["digest"], self._root)
            stored = plans.table(["field", _VERSION], over.length, lambda: file, f"storing field {self.key!r}")
        over.check_dropped(len(stored["skipped"]), folder if over.can_be_stored else None)
        return stored

    def _build(self, over: Pass, folder: Path) -> ArrayFile:
        about = f"reading field {self.key!r} of {over.description} for {self.verb}"
        paths = over.build(folder, ".values", partial(encode, self.key, self.verb), about)
        chunks = (np.fromfile(path, np.uint8) for path in paths)
        return write_summary(folder, paths, about, lambda writer: write(joined(chunks, self.key, self.locate), writer))

    @cached_property
    def _table(self) -> list[Any] | None:
        packed = self._stored.file.arrays.get("table")
        return None if packed is None else list(cells.unpack(packed.data))

    @cached_property
    def _classes(self) -> ArrayFile:
        return self.derive(["classes"], self._write_classes, f"numbering the values of field {self.key!r}")

    def _write_classes(self, writer: ArrayWriter) -> Metadata:
        values = self._stored["values"]
        distinct = np.unique(values if len(values) > len(self._stored["skipped"]) else values[:0])
        for fraction in distinct[distinct != np.round(distinct)][:1] if distinct.dtype.kind == "f" else ():
            raise DataError(
                f"{self.locate(int(np.argmax(values == fraction)))}: field {self.key!r} is {fraction}, and {self.verb} "
                "takes classes, not measurements.\nSort the records into classes with map(), as by round()."
            )
        writer.append("distinct", distinct)
        for codes in self._runs(lambda run: distinct.searchsorted(run).astype(np.int32), skipped=-1):
            writer.append("codes", codes)
        return {}

    def _write_numbers(self, writer: ArrayWriter) -> Metadata:
        if self._table is not None:
            raise DataError(
                f"{self.locate(0)}: field {self.key!r} is {shortened(repr(self._table[self._stored['values'][0]]))}, "
                f"and {self.verb} needs a number.\nName another field, or make it a number with map()."
            )
        for numbers in self._runs(lambda run: run.astype(np.float64), skipped=np.nan):
            writer.append("numbers", numbers)
        return {}

    def _runs(self, convert: Callable[[NDArray[Any]], NDArray[Any]], skipped: float) -> Iterator[NDArray[Any]]:
        """The converted values, a few at a time, with `skipped` in the place of each skipped record's."""
        values, gaps = self._stored["values"], self._stored["skipped"]
        for first in range(0, max(len(values), 1), AT_ONCE):
            run = convert(values[first : first + AT_ONCE])
            run[gaps[slice(*gaps.searchsorted([first, first + AT_ONCE]))] - first] = skipped
            yield run
