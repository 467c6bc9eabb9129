"""How a stream divides `max_bytes` among its stages and lanes.

    max_bytes = fixed: lanes x (each stage's bookkeeping, buffers and open rows)
              + chunks in use, and those that references keep alive: at most half of the rest
              + chunks and batches made ahead, which `Workers` holds to what is left

Chunks shrink to fit, if there are many of them down to one record.
The fixed part cannot, since the sizes of buffers are part of the order.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from feedline._engine.workers import Workers
from feedline._log import warn
from feedline._records.footprint import held_by
from feedline._records.refs import Ref
from feedline._storage.cache_quota import in_units

LARGEST_CHUNK_BYTES = 1 << 20

_FAST_CHUNK_BYTES = 32 << 10  # Below this, most of the work is the cost of each task.
_USUAL_ROOM = 768 << 20  # For all chunks. The default `max_bytes` is a limit, and far more than is worth filling.
_READER_BYTES = 8 << 10  # One lane of a stage that reads chunks: its plan, its cursors and two tasks.
_CHUNKS_A_LANE = 3  # One in use, one ahead, and room for batches and for older chunks that references keep alive.
_LEAST_FLEXIBLE = 1 / 8  # Of `max_bytes`. Chunks always keep this much.
_ALWAYS_ALLOWED = 16 << 20
_LARGE_MIX = 2048  # Readers times lanes. A smaller mix exceeds `max_bytes` by its buffers, whose size the user chose.
_MEASURE_EVERY = 32
_ENOUGH_MEASURED = 1 / 8  # Of all lanes' buffers, to judge the others by.


@dataclass
class _Holders:
    """The stages that keep records in one way, such as all shuffle buffers."""

    stages: int = 0
    measured: int = 0
    nbytes: float = 0
    """In one lane of each measured stage."""

    @property
    def expected(self) -> float:
        """Takes the stages that have not been used yet to be like the others."""
        return self.nbytes * self.stages / max(self.measured, 1)


@dataclass
class _Account:
    """The mean of what one lane of a stage has been seen to hold."""

    holders: _Holders
    mean: float = 0
    seen: int = 0


@dataclass
class MemoryBudget:
    """Counts each open stage as if all of this shard's lanes held what the measured ones do."""

    workers: Workers
    lanes: int
    is_chosen: bool
    """Whether the user gave `max_bytes`."""
    is_mix: bool
    chunk_bytes: int = field(default=LARGEST_CHUNK_BYTES, init=False)
    """The size of a task's result at which every lane's chunks fit in the budget."""

    def __post_init__(self) -> None:
        self._readers: set[Hashable] = set()
        self._holders: defaultdict[str, _Holders] = defaultdict(_Holders)
        self._accounts: dict[Hashable, _Account] = {}
        self._measured_bytes = 0
        self._is_checked = self._has_warned = False

    def add_reader(self, stage: Hashable) -> None:
        """Notes a stage whose lanes read chunks."""
        if stage not in self._readers:
            self._readers.add(stage)
            self._divide()

    def add_holder(self, stage: Hashable, name: str) -> None:
        """Notes a stage whose lanes keep records, and what messages call those."""
        if stage not in self._accounts:
            self._accounts[stage] = _Account(self._holders[name])
            self._holders[name].stages += 1

    def check_readers(self) -> None:
        """For when records are first wanted. By then all stages are open, so a refusal can count them all."""
        if not self._is_checked:
            self._require_room(may_raise=True)
            self._is_checked = True

    def holds(self, stage: Hashable, refs: Iterable[Ref], copies: int = 1) -> None:
        """Notes what one lane of a stage now holds. It measures each lane's first, and then a sample."""
        account = self._accounts[stage]
        account.seen += 1
        if not (is_first := account.seen <= self.lanes) and account.seen % _MEASURE_EVERY:
            return
        size = copies * held_by(refs)
        change = (size - account.mean) / (account.seen if is_first else max(self.lanes, _MEASURE_EVERY))
        account.mean += change
        account.holders.nbytes += change
        account.holders.measured += account.seen == 1
        self._measured_bytes += size
        self._divide()
        # One huge record among the first few must not stand for all lanes, and none may end a run that is under way.
        if self._measured_bytes >= min(self.workers.max_bytes, _ENOUGH_MEASURED * self._known_buffers):
            self._require_room(may_raise=is_first)

    @property
    def _chunks(self) -> int:
        return _CHUNKS_A_LANE * self.lanes * len(self._readers)

    @property
    def _bookkeeping(self) -> int:
        return _READER_BYTES * self.lanes * len(self._readers)

    @property
    def _known_buffers(self) -> float:
        return self.lanes * sum(holders.nbytes for holders in self._holders.values())

    def _expected(self) -> dict[str, float]:
        """The fixed part, by what holds it."""
        buffers = {name: self.lanes * holders.expected for name, holders in self._holders.items() if holders.measured}
        return {f"the readers of {len(self._readers)} sources and maps": self._bookkeeping, **buffers}

    def _divide(self) -> None:
        most = self.workers.max_bytes
        fixed = 0 if self._has_warned else sum(self._expected().values())  # Then slow chunks would not keep the limit.
        flexible = int(max(most - fixed, most * _LEAST_FLEXIBLE))
        useful = flexible if self.is_chosen else max(_USUAL_ROOM, self._chunks * _FAST_CHUNK_BYTES)
        fitting = min(min(flexible, useful) // self._chunks, LARGEST_CHUNK_BYTES)
        self.chunk_bytes = max(fitting, min(_ALWAYS_ALLOWED // self._chunks, _FAST_CHUNK_BYTES))
        self.workers.set_aside = most - flexible + fitting * self._chunks // 2

    def _require_room(self, may_raise: bool) -> None:
        allowed = max(self.workers.max_bytes * (1 - _LEAST_FLEXIBLE), _ALWAYS_ALLOWED)
        if self._has_warned or self._bookkeeping + self._known_buffers <= allowed:
            return
        is_large_mix = self.is_mix and self.lanes * len(self._readers) > _LARGE_MIX
        if may_raise and self.is_chosen and is_large_mix:  # Other programs must keep working, and are only warned.
            raise ValueError(self._excess())
        self._has_warned = True
        warn(self._excess(), RuntimeWarning)
        self._divide()

    def _excess(self) -> str:
        sizes = sorted(self._expected().items(), key=lambda item: -item[1])
        needed, parts = sum(size for _, size in sizes), (f"{in_units(size)} in {name}" for name, size in sizes)
        enough = 1.5 * needed + self._chunks * _FAST_CHUNK_BYTES
        buffers = ", a smaller buffer=, or shuffle and pack once, after any mix" if self._holders else ""
        return (
            f"max_bytes is {in_units(self.workers.max_bytes)}, and this stream needs about {in_units(needed)} for this "
            f"shard's {self.lanes} lanes before it reads ahead: {', '.join(parts)}.\n"
            f"Raise max_bytes: {in_units(enough)} leaves room to read quickly. Or change the order: use fewer "
            f"lanes={buffers}."
        )
