"""`feedline bench`: how many workers this machine wants for this data."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import median
from time import perf_counter
from typing import Any, Literal

from feedline._cli.opening import Opened
from feedline._cli.output import Report, table
from feedline._cli.reading import Fault, image_fields, sample
from feedline._errors import DataError
from feedline._loader.loader import Loader
from feedline._loader.shard import Shard
from feedline._pipeline.dataset import Dataset
from feedline._sources.tokens.source import TokenSource
from feedline._storage.progress import Progress
from feedline._text.pad import Pad
from feedline._text.tokenize import Tokenize
from feedline._workers.machine import cores_per_rank
from feedline.vision import Decode

_ROUNDS = 3
_NEARLY_BEST = 0.95
_UNSTEADY = 1.5  # The fastest round over the slowest.
_WINDOW, _LANES = 2, 8


@dataclass(frozen=True)
class Trial:
    workers: int
    executor: Literal["thread", "process"]
    records_per_second: float
    """The median of the rounds."""
    slowest: float
    fastest: float


@dataclass(frozen=True)
class Benched(Report):
    pipeline: str
    cores: int
    trials: list[Trial]
    workers: int
    executor: str

    def lines(self) -> Iterator[str]:
        yield from (*self.pipeline.split("\n"), "")
        rows = [
            (t.workers, t.executor, f"{t.records_per_second:,.0f}", f"{t.slowest:,.0f} to {t.fastest:,.0f}")
            for t in self.trials
        ]
        yield from table([("Workers", "Executor", "Records a second", "Range"), *rows], right=[0, 2, 3])
        yield ""
        yield f'Use workers={self.workers}, executor="{self.executor}": the fewest within 5% of the best.'
        yield f"That is for one rank with all {self.cores} cores. Ranks that share them each take their part."
        if any(trial.fastest > _UNSTEADY * trial.slowest for trial in self.trials):
            yield "The rounds differ too much to trust this. Stop other programs, or raise --seconds."


def bench(
    opened: Opened, decode: Decode, tokenize: Tokenize | None, batch: int, counts: Sequence[int], seconds: float
) -> Benched:
    """Rounds alternate between the settings, so that a warming cache or a drifting machine favours none."""
    if opened.named.root:
        raise ValueError("bench does not open the files that a manifest names.\nLeave --root out.")
    data, cores = _pipeline(opened.data, decode, tokenize, batch), cores_per_rank()
    counts = sorted(set(counts or [*(1 << power for power in range(cores.bit_length())), cores, 2 * cores]))
    executors: tuple[Literal["thread", "process"], ...] = ("thread", "process")
    settings = [(workers, executor) for workers in counts for executor in executors]
    rates = defaultdict(list)
    with Progress("timing workers", _ROUNDS * len(settings)) as progress:
        for turn, (workers, executor) in enumerate(settings * _ROUNDS):
            with Loader(data, shard=Shard(0, 1), workers=workers, executor=executor) as loader:
                loader.set_epoch(turn)  # Other records, which the last turn has not left in the page cache.
                rates[workers, executor].append(batch * _batches_a_second(iter(loader), 2 * workers + 1, seconds))
            progress.update(turn + 1)
    trials = [Trial(*setting, median(found), min(found), max(found)) for setting, found in rates.items()]
    best = max(trial.records_per_second for trial in trials)
    chosen = next(trial for trial in trials if trial.records_per_second >= _NEARLY_BEST * best)
    return Benched(repr(data), cores, trials, chosen.workers, chosen.executor)


def _pipeline(data: Dataset, decode: Decode, tokenize: Tokenize | None, batch: int) -> Dataset:
    """A typical training pipeline for these records."""
    found = list(sample(data.source, 8))
    record = next((record for record in found if not isinstance(record, Fault)), None)
    if record is None:
        raise DataError(f"{found[0]}\n{found[0].remedy}" if found else "There are no records.\nCheck the path.")
    is_expensive = getattr(data.source, "random_access_cost", None) is not None
    data = (data.shuffle(window=_WINDOW, lanes=_LANES) if is_expensive else data.shuffle()).repeat()
    if tokenize is not None:
        return data.map(tokenize).select("input_ids").batch(batch, collate=Pad(0))
    if isinstance(data.source, TokenSource):
        return data.batch(batch, collate=Pad(0))
    if images := list(image_fields(record)):
        return data.select(images[0]).map(replace(decode, key=images[0])).batch(batch)
    return data.batch(batch, collate=list)  # Raw rows need not stack.


def _batches_a_second(batches: Iterator[Any], ahead: int, seconds: float) -> float:
    """Skips the first batches: they include the start-up, and those prefetched during it would seem free."""
    for _ in range(ahead + 1):
        next(batches)
    start, taken = perf_counter(), 0
    while (spent := perf_counter() - start) < seconds or taken < ahead:
        next(batches)
        taken += 1
    return taken / spent
