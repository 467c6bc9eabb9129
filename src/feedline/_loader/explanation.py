"""What `Loader.explain` returns."""

from collections.abc import Callable
from dataclasses import dataclass

from feedline._plan.order import Picks
from feedline._plan.schedule import Position, Schedule


@dataclass(frozen=True)
class PlannedRecord:
    id: int
    """Its number in the source."""
    where: str
    """Its file, or its file and line."""
    shard: int
    micro_batch: int
    valid: bool
    """False for a copy that pads the step."""


@dataclass(frozen=True)
class Explanation:
    """The records of one step over all shards, in order. Prints as a table."""

    epoch: int
    step: int
    records: tuple[PlannedRecord, ...]

    def __str__(self) -> str:
        rows = [
            f"{record.shard:>5}  {record.micro_batch:>11}  {record.id:>12}  {record.where}"
            + ("" if record.valid else " (padding)")
            for record in self.records
        ]
        title = f"Epoch {self.epoch}, step {self.step}: {len(self.records)} records"
        return "\n".join([title, "shard  micro-batch        record  where", *rows])


def explain(schedule: Schedule, locate: Callable[[Picks, int], str], position: Position) -> Explanation:
    if schedule.is_end(position):
        raise IndexError(f"Step {position.step} is out of range for an epoch of {schedule.steps_per_epoch} steps.")
    records = tuple(
        PlannedRecord(number, locate(planned.picks, index), *divmod(part, schedule.accumulate), index < planned.real)
        for part, planned in enumerate(schedule.step_batches(position))
        for index, number in enumerate(planned.picks.ids.tolist())
    )
    return Explanation(position.epoch, position.step, records)
