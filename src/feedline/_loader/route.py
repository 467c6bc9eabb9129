"""Where a run's steps lie. A skip under a trainer, or a resume on other ranks, moves them from an unbroken run's."""

from feedline._plan.schedule import Position, Schedule


class Route:
    """The steps at which a loader was placed, in order. From each, the steps that follow are arithmetic."""

    def __init__(self) -> None:
        self._places: list[tuple[tuple[int, int], Position | None]] = []

    def place(self, position: Position) -> None:
        self._note((position.epoch, position.step), position)

    def restart(self, epoch: int) -> None:
        """From this epoch on, the steps are those of an unbroken run."""
        self._note((epoch, 0), None)

    def resume(self, position: Position) -> None:
        """A state does not tell how its run got there."""
        self._places.clear()
        self.place(position)

    def position(self, schedule: Schedule, epoch: int, step: int) -> Position:
        known = next((position for at, position in reversed(self._places) if at <= (epoch, step)), None)
        if known is None or (known.epoch != epoch and schedule.limit is None):
            return schedule.at(epoch, step)
        steps = (epoch - known.epoch) * (schedule.limit or 0) + step - known.step
        return schedule.ahead(schedule.settled(known), steps)._replace(epoch=epoch, step=step)

    def resumed_after(self, epoch: int, step: int) -> Position | None:
        """Where the route begins, if this step lies before that."""
        return self._places[0][1] if self._places and (epoch, step) < self._places[0][0] else None

    def _note(self, at: tuple[int, int], position: Position | None) -> None:
        while self._places and self._places[-1][0] >= at:
            self._places.pop()
        self._places.append((at, position))
