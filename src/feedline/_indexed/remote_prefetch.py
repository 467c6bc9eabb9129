"""Telling remote sources of the plan, well before the workers come to it."""

from collections import deque
from collections.abc import Iterator
from time import monotonic
from typing import NamedTuple

from feedline._ops.reader import Reader
from feedline._plan.schedule import Position, Schedule, Task
from feedline._ranks import local_ranks
from feedline._storage import block_cache

_LEAD_SECONDS = 5.0
_TASKS_AT_FIRST = 16
_MOST_RECORDS = 1 << 18
_SHARE_OF_CACHE = 16  # Fetching further ahead could push the open blocks out.


class Announced(NamedTuple):
    """A schedule whose tasks are each prefetched some seconds before they are handed out."""

    schedule: Schedule
    reader: Reader

    def tasks(self, position: Position) -> Iterator[Task]:
        """The lead starts at a few tasks and grows by one with each that is taken, so a short look fetches little."""
        most = min(_MOST_RECORDS, block_cache.capacity() / _SHARE_OF_CACHE / local_ranks() / self.reader.remote_bytes)
        ahead: deque[tuple[float, Task]] = deque()
        records, lead = 0, _TASKS_AT_FIRST
        for task in self.schedule.tasks(position):
            self.reader.prefetch(task.picks)
            ahead.append((monotonic(), task))
            records += len(task.picks)
            if len(ahead) > lead or records > most:
                since, due = ahead.popleft()
                records -= len(due.picks)
                lead = max(lead, len(ahead) + (monotonic() - since < _LEAD_SECONDS))
                yield due
