"""What `Loader.explain` returns."""

from dataclasses import dataclass

from feedline._loader.runner import Runner
from feedline._log import warn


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


def explain(runner: Runner, epoch: int, step: int) -> Explanation:
    locate, schedule, route = runner.program.locator(), runner.checked_schedule(), runner.epochs.route
    position = route.position(schedule, epoch, step)
    if (resumed := route.resumed_after(epoch, step)) and (
        runner.program.mix_has_changed or schedule.settled(resumed)._replace(micro=0) != schedule.at(*resumed[:2])
    ):
        warn(
            f"Step {step} lies before the loaded state, whose run has skipped under a trainer, changed its mix or had "
            "steps of another size. So these may not be the records that it trained on.\n"
            "Load a state from before that step, with the data and the ranks of that time."
        )
    if schedule.is_end(position):
        raise IndexError(f"Step {position.step} is out of range for an epoch of {schedule.steps_per_epoch} steps.")
    records = tuple(
        PlannedRecord(number, locate(planned.picks, index), *divmod(part, schedule.accumulate), index < planned.real)
        for part, planned in enumerate(schedule.step_batches(position))
        for index, number in enumerate(planned.picks.ids.tolist())
    )
    return Explanation(position.epoch, position.step, records)
