"""From picks to finished records."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from time import perf_counter
from typing import Any, NamedTuple, cast

from feedline._errors import DataError, printable
from feedline._ops.blame import blame
from feedline._ops.context import Run
from feedline._ops.fields import FieldOperation
from feedline._ops.operation import Context, Operation, Target
from feedline._ops.records import Composite
from feedline._ops.skipping import Guard, SkipErrors
from feedline._plan.keys import record_keys
from feedline._plan.order import Order, Picks
from feedline._sources.source import Source, Stamped
from feedline._storage import heartbeat


class Split(NamedTuple):
    """A chain whose last heavy operation is finished on a device."""

    host: "Chain"
    device: Any
    """The operation's description of what is left to do."""
    written: Collection[str]
    after: tuple[Operation, ...]
    """The operations that follow, and so see the unfinished fields."""

    @property
    def blocker(self) -> Operation | None:
        """The first operation that would need the finished values."""
        return next((each for each in self.after if not isinstance(each, FieldOperation | SkipErrors)), None)

    @property
    def fields(self) -> list[str]:
        """What the unfinished fields are called in the batch."""
        names = list(self.written)
        for operation in self.after:
            if isinstance(operation, FieldOperation) and names:
                names = [new for new, old in operation.sources(names).items() if old in names]
        return names


@dataclass(frozen=True)
class Chain:
    """Operations in a row. `scope` keeps their keys apart from another chain's."""

    operations: tuple[Operation, ...] = ()
    scope: str = ""

    def then(self, operation: Operation) -> "Chain":
        return Chain((*self.operations, operation), self.scope)

    @property
    def runs_user_code(self) -> bool:
        return any(operation.runs_user_code for operation in self.operations)

    @cached_property
    def purposes(self) -> list[str]:
        """Numbered by kind, so that adding a map or a rename leaves the crops of a later Decode as they were."""
        kinds = [self.scope + operation.tag for operation in self.operations]
        return [f"{kind}/{kinds[:place].count(kind)}" for place, kind in enumerate(kinds)]

    @property
    def only_names(self) -> bool:
        """Whether it at most renames and drops fields."""
        return all(isinstance(operation, FieldOperation) for operation in self.operations)

    def source_of(self, field: str) -> str | None:
        """The source's field whose values this field of the results holds unchanged, if there is one."""
        found: str | None = field
        for operation in reversed(self.operations):
            found = found and operation.source_of(found)
        return found

    def split(self, target: Target) -> Split | None:
        """Splits the last operation that can be split between the workers and `target`."""
        for index, operation in reversed(list(enumerate(self.operations))):
            if halves := operation.split(target):
                after = self.operations[index + 1 :]
                host = Chain((*self.operations[:index], halves[0], *after), self.scope)
                return Split(host, halves[1], operation.writes or (), after)
        return None

    def apply(
        self,
        records: Sequence[Any],
        seed: int,
        picks: Picks,
        locate: Callable[[int], str],
        run: Run,
        part: slice = slice(None),
    ) -> Sequence[Any]:
        for operation, purpose in zip(self.operations[part], self.purposes[part], strict=True):
            keys, start = partial(record_keys, seed, purpose, picks.visits, picks.ids), perf_counter()
            records = operation.apply(records, Context(keys, locate, run.workspace, run.places, run.may_draw))
            run.charge(operation.name, start)
        return records


@dataclass(frozen=True)
class Reader:
    """A source and the operations on its records.

    Operations depend on nothing but a record and its key, so they commute with every order. That is why a dataset can
    keep the two apart, and plan without reading.
    """

    source: Source
    chain: Chain = Chain()
    seed: int = 0

    @property
    def runs_user_code(self) -> bool:
        if self._composite is not None and self._composite.runs_user_code:
            return True
        return self.chain.runs_user_code or not type(self.source).__module__.startswith("feedline.")

    @property
    def skip_limit(self) -> int:
        inner = 0 if self._composite is None else self._composite.skip_limit
        return max((guard.limit for guard in self._guards.values()), default=inner)

    def read(self, picks: Picks, run: Run, order: Order) -> Sequence[Any]:
        """`order` is where stand-ins come from."""
        if not self.chain.operations:
            return self._stored(picks, run)
        return self._read(len(self.chain.operations), order, picks, run)

    def prefetch(self, picks: Picks) -> None:
        """Starts fetching these records where they are remote, and does not wait."""
        if not self.remote_bytes:
            return
        if self._composite is not None:
            self._composite.prefetch_picks(picks)
        else:
            cast(Stamped, self.source).prefetch(picks.ids)

    @cached_property
    def remote_bytes(self) -> float:
        """About the most that is fetched for a record, and 0 if all is local."""
        return self.source.remote_bytes if isinstance(self.source, Stamped | Composite) else 0

    def locate(self, picks: Picks, index: int) -> str:
        if self._composite is not None:
            return printable(self._composite.locate_pick(picks[index : index + 1]))
        return printable(self.source.locate(int(picks.ids[index])))

    @cached_property
    def _guards(self) -> dict[int, SkipErrors]:
        return {place: step for place, step in enumerate(self.chain.operations) if isinstance(step, SkipErrors)}

    def _read(self, stop: int, order: Order, picks: Picks, run: Run, guarded: bool = False) -> Sequence[Any]:
        """The records after `stop` operations. If `guarded`, the last of those is the guard that asks."""
        last = max((place for place in self._guards if place < stop - guarded), default=-1)
        if last < 0:
            records = self._stored(picks, run)
        else:
            read = partial(self._read, last + 1, order, guarded=True)
            records, picks = Guard(read, self.locate, order, self._guards[last].limit)(picks, run)
        try:
            return self.chain.apply(records, self.seed, picks, partial(self.locate, picks), run, slice(last + 1, stop))
        except Exception as error:
            if last >= 0 and not guarded:
                error.add_note("skip_errors() guards only the operations before it, and this one comes after.")
            raise

    @cached_property
    def _composite(self) -> Composite | None:
        return self.source if isinstance(self.source, Composite) else None  # A protocol's `isinstance` is slow.

    def _stored(self, picks: Picks, run: Run) -> Sequence[Any]:
        if self._composite is not None:
            return self._composite.read_picks(picks, run)
        start = perf_counter()
        records = heartbeat.while_calling(run.workspace.beat, self._from_source, picks)
        run.charge("read", start)
        return records

    def _from_source(self, picks: Picks) -> Sequence[Any]:
        try:
            records = self.source.read(picks.ids)
        except DataError:
            raise
        except Exception as error:
            if len(picks) == 1:
                blame(error, self.locate(picks, 0))
            else:
                for index in range(len(picks)):  # Reading is pure, so the record at fault fails again alone.
                    self._from_source(picks[index : index + 1])
            raise
        if len(records) != len(picks):
            raise DataError(
                f"{type(self.source).__name__}.read gave {len(records)} records for {len(picks)} numbers.\n"
                "Return one record for each number, in the order asked."
            )
        return records
