"""What an operation on records is, and what it may ask of the task that runs it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from feedline._plan.keys import Keys
from feedline._workers.workspace import NO_RECORD, Workspace


@dataclass(frozen=True)
class Context:
    """What an operation knows about the records it was given."""

    keys: Callable[[], Keys]
    """One key a record, made from the seed, the epoch, the record and the operation."""
    locate: Callable[[int], str]
    """Where the record at this place in the list came from, ready to print."""
    workspace: Workspace
    places: Sequence[int] = (NO_RECORD,)
    """Each record's place in the task, for `workspace.beat`."""
    may_draw: bool = True
    """If not, the global generators are only watched, which is much cheaper than seeding them."""


class Operation(ABC):
    """Turns records into as many records. Pure: the result depends on each record and its key alone."""

    @property
    @abstractmethod
    def _tag(self) -> str:
        """Keys the operation's random draws and its caches. It must never change, whatever the class is called."""

    @abstractmethod
    def _apply(self, records: Sequence[Any], context: Context) -> Sequence[Any]:
        """`records` may be `Columns`, and so may the result. It must leave its input as it is."""

    @property
    def _name(self) -> str:
        """What statistics call it."""
        return type(self).__name__

    @property
    def _identity(self) -> object:
        """What a cache's key must cover of it."""
        return repr(self)

    @property
    def _runs_users_code(self) -> bool:
        """If so, it may hold the GIL, crash or hang, and belongs in a process."""
        return False

    @property
    def _is_random(self) -> bool:
        """Whether the result depends on the keys."""
        return False
