"""From picks to finished records: the one way to run a chain of operations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from typing import Any, NamedTuple, cast

import numpy as np

from feedline._errors import DataError
from feedline._ops.chain import Chain
from feedline._ops.context import Skip, TaskContext
from feedline._ops.maps import Filter
from feedline._ops.pairs import Pairing, Pairs
from feedline._ops.records import Records, SourceRecords
from feedline._ops.skipping import STAND_INS, SkipErrors, result_or_fault, stand_ins, summary
from feedline._pickling import without_cached
from feedline._plan.order import Order, Picks
from feedline._plan.partners import with_partners
from feedline._records.needs import Needs
from feedline._records.refs import gather
from feedline._sources.source import Source
from feedline._workers.own_generators import FunctionHolder
from feedline._workers.workspace import NO_RECORD, PARTNER


class Rows(NamedTuple):
    """The records that are left of a read, the picks that they really are, and their indexes in the task."""

    records: Sequence[Any]
    picks: Picks
    indexes: Sequence[int]


@dataclass(frozen=True)
class Reader(FunctionHolder):
    """A source and the operations on its records.

    Operations depend on nothing but a record and its key, so they commute with every order. That is why a dataset can
    keep the two apart, and plan without reading.
    """

    source: Source
    chain: Chain = Chain()
    seed: int = 0

    __getstate__ = without_cached

    def copied_generator_warning(self) -> None:
        """Its source is pickled next, and is no part of the function before."""

    @cached_property
    def records(self) -> Records:
        return self.source if isinstance(self.source, Records) else SourceRecords(self.source)

    @cached_property
    def _input(self) -> Records:
        """The records, perhaps less the fields that the chain drops."""
        return self.records.narrowed(needs) if (needs := self.chain.needs()) else self.records

    @property
    def runs_user_code(self) -> bool:
        return self.records.runs_user_code or self.chain.runs_user_code

    @property
    def needs_process(self) -> bool:
        return self.records.needs_process or self.chain.needs_process

    @cached_property
    def skip_limit(self) -> int:
        return self.records.skip_limit if self.chain.skip_limit is None else self.chain.skip_limit

    @cached_property
    def remote_bytes(self) -> float:
        return self.records.remote_bytes

    @property
    def has_partners(self) -> bool:
        return any(isinstance(operation, Pairing) for operation in self.chain.operations)

    @property
    def pairs_records(self) -> bool:
        """Whether it has partners, or data inside it has."""
        return self.has_partners or self.records.pairs_records

    def only(self, fields: Needs) -> "Reader":
        """The cheapest reader of these fields. It may give no others, and miss the faults that lie in those."""
        chain, needs = self.chain.only(fields)
        source = self.records.only(needs) if needs else None
        return Reader(self.source if source is None else source, chain, self.seed)

    def prefetch(self, picks: Picks) -> None:
        if self.remote_bytes:
            self.records.prefetch_picks(picks)

    def locate(self, picks: Picks, index: int) -> str:
        """The file and line of one of the picks, ready to print; for `NO_RECORD`, of the batch that they make."""
        prefix = "the batch that starts with " if index == NO_RECORD and len(picks) > 1 else ""
        return prefix + self.records.where(picks, index if 0 <= index < len(picks) else 0)

    def read(self, picks: Picks, context: TaskContext, order: Order) -> Sequence[Any]:
        """One finished record for each pick."""
        if not self.chain.operations:
            return self.records.read_picks(picks, context)
        return self.run(picks, context, order).records

    def run(self, picks: Picks, context: TaskContext, replace_from: Order | None) -> Rows:
        """Reads the picks and runs the chain on them, for datasets, streams and stored passes alike.

        `replace_from` is the error policy: `skip_errors` puts a stand-in from that order in the place of a bad record,
        or with None drops the record.
        """
        return self._through(len(self.chain.operations), picks, context, replace_from)

    def _through(self, stop: int, picks: Picks, context: TaskContext, replace_from: Order | None) -> Rows:
        """What is left of the picks after the first `stop` operations."""
        operations = self.chain.operations
        last = max((n for n in range(stop) if isinstance(operations[n], SkipErrors | Filter | Pairing)), default=-1)
        if last < 0:
            rows = Rows(self._input.read_picks(picks, context), picks, context.indexes)
        elif isinstance(operations[last], Filter):
            rows = self._through(last, picks, context, replace_from)
            rows = _kept(rows, self._apply(slice(last, last + 1), rows, context).records)
        elif isinstance(operations[last], Pairing):
            rows = self._paired(last, picks, context, replace_from)
        else:
            rows = self._skipping_errors(last, picks, context, replace_from)
        try:
            return self._apply(slice(last + 1, stop), rows, context)
        except Exception as error:
            if stop == len(operations) and self.chain.skip_limit is not None:
                error.add_note("skip_errors() guards only the operations before it, and this one comes after.")
            raise

    def _apply(self, part: slice, rows: Rows, context: TaskContext) -> Rows:
        records, picks, indexes = rows
        if not indexes:
            return rows
        locate = partial(self.records.where, picks)
        return Rows(self.chain.apply(part, records, self.seed, picks, locate, context.at(indexes)), picks, indexes)

    def _paired(self, at: int, picks: Picks, context: TaskContext, order: Order | None) -> Rows:
        """Runs the chain up to and with the `Pairing` at `at`. It also reads partners that are in other tasks."""
        assert order is not None
        (wanted, partners), skipped = with_partners(picks, order, self.records.origins), len(context.skipped)
        first_to_ask = dict(zip(reversed(partners.tolist()), reversed(context.indexes), strict=True))
        indexes = [*context.indexes, *(first_to_ask[n] + PARTNER for n in range(len(picks), len(wanted)))]
        rows = self._through(at, wanted, context.at(indexes), order)
        # A bad partner is counted by the task that it belongs to.
        context.skipped[skipped:] = [skip for skip in context.skipped[skipped:] if skip.record < PARTNER]
        records = self._apply(slice(at, at + 1), rows._replace(records=Pairs(rows.records, partners)), context).records
        return Rows(records, rows.picks[: len(picks)], context.indexes)

    def _skipping_errors(self, guard: int, picks: Picks, context: TaskContext, replace_from: Order | None) -> Rows:
        """Runs the chain up to the `skip_errors` at `guard`. It halves a failing read until the bad record is alone."""

        def attempt(picks: Picks) -> Rows:
            inner = replace(context, crashed=())  # Or a `skip_errors` further in would skip the stand-in too.
            return self._apply(slice(guard, guard + 1), self._through(guard, picks, inner, replace_from), inner)

        skipped = len(context.skipped)
        crashed = context.crashed
        if crashed and any(isinstance(each, Pairing) for each in self.chain.operations[:guard]):
            crashed = [(index % PARTNER, why) for index, why in crashed]  # A record fails with its partner.
        crashes = [why for index, why in crashed if index in context.indexes]
        outcome = None if crashes else result_or_fault(partial(attempt, picks), context)
        if isinstance(outcome, Rows):
            return outcome
        if len(picks) > 1 or replace_from is None:
            del context.skipped[skipped:]  # What a `skip_errors` further in has noted will be noted again.
        if len(picks) > 1:
            middle = len(picks) // 2
            first, second = (
                self._skipping_errors(guard, picks[half], context.at(context.indexes[half]), replace_from)
                for half in (slice(middle), slice(middle, None))
            )
            records = [*first.records, *second.records]
            return Rows(records, Picks.join([first.picks, second.picks]), [*first.indexes, *second.indexes])

        where, operation = self.records.where(picks, 0), cast(SkipErrors, self.chain.operations[guard])
        why = crashes[0] if outcome is None else summary(outcome, where)
        context.skipped.append(Skip(context.indexes[0], where, why, operation.limit))
        if replace_from is None:
            return Rows([], picks[:0], [])
        for stand_in in islice(stand_ins(picks, replace_from), len(crashes[1:]), None):
            if isinstance(outcome := result_or_fault(partial(attempt, stand_in), context), Rows):
                return outcome._replace(records=list(outcome.records))
        raise DataError(
            f"{where}: {why}, and {STAND_INS} stand-ins for it failed too.\n"
            "Nearly every record is bad, which skip_errors cannot help. Fix the cause."
        ) from outcome


def _kept(rows: Rows, verdicts: Sequence[Any]) -> Rows:
    kept = [n for n, verdict in enumerate(verdicts) if verdict]
    records = gather([(rows.records, n) for n in kept])
    return Rows(records, rows.picks[np.array(kept, np.int64)], [rows.indexes[n] for n in kept])
