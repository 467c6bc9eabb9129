"""`Records`: all that the engine asks of a source, whether it is a user's, a file format, a mix or packed rows."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple, Protocol

import numpy as np

from feedline._errors import DataError, printable
from feedline._ops.blame import blame
from feedline._ops.context import TaskContext
from feedline._plan.keys import Ids
from feedline._plan.lanes import Windowed
from feedline._plan.order import Order, Picks
from feedline._plan.schedule import Position
from feedline._records.needs import Needs
from feedline._records.refs import gather
from feedline._records.values import copied
from feedline._sources.source import BlockSource, Narrowable, Source, VersionedSource
from feedline._storage import heartbeat
from feedline._workers.workspace import Workspace


class Windows(NamedTuple):
    """The blocks that a windowed shuffle keeps open: `window` of them in each lane."""

    lanes: int
    window: int
    bytes_for: Callable[[int], int]
    """What this many blocks take in the block cache."""


class Runnable(Protocol):
    """A `Reader`, as the records that hold it see it. `Operation` says what the two properties mean."""

    @property
    def runs_user_code(self) -> bool: ...

    @property
    def needs_process(self) -> bool: ...


class Records(Source):
    """These read picks, since what a number stands for may depend on the epoch. `read` and `locate` see epoch 0."""

    @abstractmethod
    def read_picks(self, picks: Picks, context: TaskContext) -> Sequence[Any]: ...

    @abstractmethod
    def locate_pick(self, pick: Picks) -> str: ...

    def where(self, picks: Picks, index: int) -> str:
        """The file and line of one of the picks, ready to print."""
        return printable(self.locate_pick(picks[index : index + 1]))

    def origins(self, picks: Picks) -> Ids:
        """A number for each pick, which is the same only for copies of one record."""
        return picks.ids

    def read(self, ids: Ids) -> Sequence[Any]:
        return self.read_picks(Picks.at(ids, 0), TaskContext(Workspace(), range(len(ids))))

    def locate(self, index: int) -> str:
        return self.locate_pick(Picks.at(np.array([index]), 0))

    @property
    def readers(self) -> Iterable[Runnable]:
        """The readers that run when these records are read, such as a mix's parts."""
        return ()

    @property
    def runs_user_code(self) -> bool:
        return any(reader.runs_user_code for reader in self.readers)

    @property
    def needs_process(self) -> bool:
        return self.runs_user_code or any(reader.needs_process for reader in self.readers)

    @property
    def only_copies(self) -> bool:
        """Whether reading only points into mapped files, and so costs less than handing it to a worker."""
        return False

    @property
    def skip_limit(self) -> int:
        """That of a `skip_errors` inside it."""
        return 0

    @property
    def variation(self) -> str | None:
        """What makes its records differ from epoch to epoch, if anything does."""
        return None

    @property
    def reordering(self) -> str | None:
        """As `variation`, but not counting random operations, which leave each record at its number."""
        return self.variation

    @property
    def repeats_records(self) -> bool:
        """Whether a `repeat` or a `repeat_each` inside it gives one record several numbers."""
        return False

    @property
    def random_access_cost(self) -> str | None:
        """As `BlockSource.random_access_cost`."""
        return None

    @property
    def record_inputs(self) -> str | None:
        """For messages: what decides its length and its fingerprint, if that is more than files."""
        return None

    @property
    def pairs_records(self) -> bool:
        """Whether a `Pairing` runs inside it."""
        return False

    @property
    def remote_bytes(self) -> float:
        """About the most that is fetched for a record, and 0 if all is local."""
        return 0

    def narrowed(self, needs: Needs) -> "Records":
        """The same records, which may lack the fields that are not needed."""
        return self

    def only(self, needs: Needs) -> Source | None:
        """As `VersionedSource.only`."""

    def lengths(self, field: str) -> tuple[Ids, str] | None:
        """As `VersionedSource.lengths`."""

    def prefetch_picks(self, picks: Picks) -> None:
        """Starts fetching these records where they are remote, and does not wait."""

    def windows(self, order: Order) -> Iterator[Windows]:
        """The blocks that reading in this order keeps open."""
        return iter(())

    def stamp(self) -> str:
        """Text that changes when any record may have, or "" if there is no telling."""
        return ""

    def partial_stamp(self) -> str:
        """Where there is no `stamp`: text that changes with those parts of the records that can be told."""
        return ""

    def epoch_size(self) -> int | None:
        """`len`, or None if the records have no end."""
        return len(self)

    def full_fingerprint(self) -> str:
        """`fingerprint`, with whatever `mix_state` would otherwise hold. For records inside other data."""
        return self.fingerprint()

    def mix_state(self) -> Any:
        """The "mix" entry of a state, or None."""

    def restored(self, mix_state: Any, position: Position, order: Order) -> "Records | None":
        """The records as they go on from a state, or None if that changes nothing."""


class SourceRecords(Records):
    """A `Source` behind the engine's interface."""

    def __init__(self, source: Source, needs: Needs | None = None) -> None:
        self._source = source
        self._read = partial(source.read, needs=needs) if needs and isinstance(source, Narrowable) else source.read

    def __len__(self) -> int:
        return len(self._source)

    def read_picks(self, picks: Picks, context: TaskContext) -> Sequence[Any]:
        start = perf_counter()
        records = heartbeat.while_calling(context.workspace.beat, self._checked_read, picks)
        context.charge("read", start)
        return records

    def locate_pick(self, pick: Picks) -> str:
        return self._source.locate(int(pick.ids[0]))

    def fingerprint(self) -> str:
        return self._source.fingerprint()

    @property
    def runs_user_code(self) -> bool:
        return not type(self._source).__module__.startswith("feedline.")

    @property
    def only_copies(self) -> bool:
        return isinstance(self._source, VersionedSource) and self._source.only_copies

    @property
    def record_inputs(self) -> str | None:
        return self._source.record_inputs if isinstance(self._source, VersionedSource) else None

    @property
    def random_access_cost(self) -> str | None:
        return self._source.random_access_cost if isinstance(self._source, BlockSource) else None

    def lengths(self, field: str) -> tuple[Ids, str] | None:
        return self._source.lengths(field) if isinstance(self._source, VersionedSource) else None

    @property
    def remote_bytes(self) -> float:
        return self._source.remote_bytes if isinstance(self._source, VersionedSource) else 0

    def narrowed(self, needs: Needs) -> Records:
        return SourceRecords(self._source, needs)

    def only(self, needs: Needs) -> Source | None:
        return self._source.only(needs) if isinstance(self._source, VersionedSource) else None

    def prefetch_picks(self, picks: Picks) -> None:
        if isinstance(self._source, VersionedSource):
            self._source.prefetch(picks.ids)

    def windows(self, order: Any) -> Iterator[Windows]:
        while order is not None and not isinstance(order, Windowed):
            order = getattr(order, "parent", None)
        if order is not None and isinstance(self._source, BlockSource):
            yield Windows(order.count, order.window, self._source.cache_bytes)

    def stamp(self) -> str:
        return self._source.stamp() if isinstance(self._source, VersionedSource) else self._source.fingerprint()

    def _checked_read(self, picks: Picks) -> Sequence[Any]:
        try:
            records = self._read(picks.ids)
        except DataError:
            raise
        except Exception as error:
            if len(picks) == 1:
                blame(error, self.where(picks, 0))
            else:
                for index in range(len(picks)):  # Reading is pure, so the record at fault fails again alone.
                    self._checked_read(picks[index : index + 1])
            raise
        if len(records) != len(picks):
            raise DataError(
                f"{type(self._source).__name__}.read gave {len(records)} records for {len(picks)} numbers.\n"
                "Return one record for each number, in the order asked."
            )
        return records


class Supplied(Records):
    """Records that were read elsewhere and sent to a worker. It hands out copies, since a task may be run again."""

    def __init__(self, ids: list[int], records: Sequence[Any], locate_row: Callable[[int], str]) -> None:
        self._rows = {number: row for row, number in enumerate(ids)}
        self._records, self._locate_row = records, locate_row

    def __len__(self) -> int:
        return len(self._rows)

    def read_picks(self, picks: Picks, context: TaskContext) -> Sequence[Any]:
        return copied(gather([(self._records, self._rows[number]) for number in picks.ids.tolist()]))  # type: ignore[no-any-return]

    def locate_pick(self, pick: Picks) -> str:
        return self._locate_row(self._rows[int(pick.ids[0])])
