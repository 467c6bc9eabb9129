"""What all tasks that read records share."""

from dataclasses import dataclass

from feedline._ops.reader import Reader
from feedline._plan.order import Order
from feedline._plan.schedule import Task
from feedline._workers.supervisor import Work
from feedline._workers.workspace import NO_RECORD


@dataclass(frozen=True)
class RecordWork(Work):
    reader: Reader
    order: Order

    def locate(self, task: Task, place: int) -> str:
        if place == NO_RECORD and len(task.picks) > 1:
            return f"the batch that starts with {self.reader.locate(task.picks, 0)}"
        return self.reader.locate(task.picks, place if 0 <= place < len(task.picks) else 0)

    def trials(self, task: Task) -> dict[int, Task]:
        def alone(place: int) -> Task:
            condemned = tuple((0, why) for at, why in task.condemned if at == place)
            return Task(task.position, task.picks[place : place + 1], 1, condemned, is_trial=True)

        return {place: alone(place) for place in range(len(task.picks))}

    def without(self, task: Task, place: int, why: str) -> Task | None:
        if len(task.condemned) >= self.reader.skip_limit:
            return None
        return task._replace(condemned=(*task.condemned, (place, why)))
