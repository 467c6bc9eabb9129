"""What `Loader.stats` returns, and the tally behind it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field

from feedline._engine.workers import WorkerStats
from feedline._errors import printable
from feedline._ops.context import Result

_NOTICEABLE = 0.05  # Of the loop's time.
_SOURCES_SHOWN = 12


@dataclass(frozen=True)
class Stats:
    """One rank's totals since its loader was made. Printed, it names the bottleneck and what to try."""

    batches: int
    records: int
    seconds: float
    """Time in loops over the loader, training included."""
    waited: float
    """The part of `seconds` in which training waited for data."""
    startup: float
    """The part of `waited` spent on the first batch after workers started."""
    operations: Mapping[str, float]
    """Seconds in each operation, summed over the workers."""
    restarts: int
    """Workers that died or stalled, and were replaced."""
    skipped: int
    """Records that `skip_errors` skipped."""
    workers: int
    executor: str
    """One of "caller", "thread", "process" and "executor"."""
    records_by_source: Mapping[str, int] = field(default_factory=dict)
    """For a mix: the records that each source has given. If the mix is packed, those are documents and not rows."""
    tokens_by_source: Mapping[str, int] = field(default_factory=dict)
    """For a mix: the tokens that each source has given, padding aside."""

    @property
    def records_per_second(self) -> float:
        return self.records / self.seconds if self.seconds else 0.0

    @property
    def bottleneck(self) -> str | None:
        """The costliest operation if training waits for data, else "training". None before a second batch."""
        if self.batches < 2:
            return None
        if self.waited - self.startup < _NOTICEABLE * (self.seconds - self.startup):
            return "training"
        return max(self.operations, key=self.operations.__getitem__)

    def __str__(self) -> str:
        if self.bottleneck is None:
            return "Too few batches were delivered to measure."
        total = sum(self.operations.values())
        names = [printable(name) for name in self.operations]
        rows = [
            f"  {name:<{max(map(len, names))}} {seconds:9.2f} s {seconds / total:5.0%} "
            f"{1e3 * seconds / max(self.records, 1):9.3f} ms a record"
            for name, seconds in zip(names, self.operations.values(), strict=True)
        ]
        return "\n".join(
            [
                f"{self.records:,} records in {self.batches:,} batches and {self.seconds:.1f} s: "
                f"{self.records_per_second:,.0f} a second.",
                f"Waited for data {self.waited:.1f} s ({self.waited / self.seconds:.0%}), "
                f"of which {self.startup:.1f} s to start.",
                *rows,
                *self._source_rows(),
                f"Workers: {self.workers} ({self.executor}). Restarts: {self.restarts}. Skipped: {self.skipped}.",
                f"Bottleneck: {printable(self.bottleneck)}. {self._advice()}",
            ]
        )

    def _source_rows(self) -> list[str]:
        """The sources that gave most, and the others as one."""
        counts = [
            (printable(name), n, self.tokens_by_source.get(name, 0)) for name, n in self.records_by_source.items()
        ]
        counts.sort(key=lambda row: (-row[2], -row[1], row[0]))
        records, tokens = sum(self.records_by_source.values()), sum(self.tokens_by_source.values())
        if len(counts) > _SOURCES_SHOWN:
            _, their_records, their_tokens = zip(*counts[_SOURCES_SHOWN - 1 :], strict=True)
            counts[_SOURCES_SHOWN - 1 :] = [(f"{len(their_records):,} others", sum(their_records), sum(their_tokens))]
        width = max((len(name) for name, _, _ in counts), default=0)
        rows = [
            f"  {name:<{width}} {its_records:13,} records {its_records / max(records, 1):6.1%}"
            + (f" {its_tokens:17,} tokens {its_tokens / tokens:6.1%}" if tokens else "")
            for name, its_records, its_tokens in counts
        ]
        return ["By source:", *rows] if rows else []

    def _advice(self) -> str:
        if self.bottleneck == "training":
            return "The loader keeps up."
        if self.executor == "caller":
            return "It runs in the caller: leave workers= out, so that it overlaps with training."
        if self.executor == "thread" and "(" in str(self.bottleneck):
            return 'Python functions share one core on threads: try executor="process".'
        if sum(self.operations.values()) < 0.4 * self.workers * (self.seconds - self.startup):
            return "The workers are often idle: try a higher prefetch= or max_bytes=, or larger batches."
        if self.bottleneck == "read":
            return "Try more workers, which overlap their reads, or faster storage."
        return "Try more workers and cores, or make it cheaper."


@dataclass
class Tally(WorkerStats):
    batches: int = 0
    records: int = 0
    seconds: float = 0.0
    waited: float = 0.0
    startup: float = 0.0
    operations: dict[str, float] = field(default_factory=dict)
    skipped: int = 0
    records_by_source: dict[str, int] = field(default_factory=dict)
    tokens_by_source: dict[str, int] = field(default_factory=dict)
    last_records = 0
    """The real records in the last batch delivered. Adapters ask here, since no tensor's shape tells it reliably."""

    def add(self, result: Result, waited: float, trained: float) -> None:
        self.batches += 1
        self.records += result.records
        self.last_records = result.records
        self.skipped += len(result.skipped)
        self.waited += waited
        self.seconds += waited + trained
        for name, seconds in result.seconds.items():
            self.operations[name] = self.operations.get(name, 0.0) + seconds
        for source, records, tokens in result.shares:
            assert source is not None
            self.records_by_source[source] = self.records_by_source.get(source, 0) + records
            self.tokens_by_source[source] = self.tokens_by_source.get(source, 0) + (tokens or 0)

    def stats(self) -> Stats:
        return Stats(**asdict(self))
