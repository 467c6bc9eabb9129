"""What an operation on records is, and what it may ask of the task that runs it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from feedline._pickling import without_cached
from feedline._plan.keys import Keys
from feedline._records.needs import Needs
from feedline._workers.workspace import NO_RECORD, Workspace

Target = Literal["tensors", "dali"]
"""What finishes a batch after the workers: torch on a device, or a DALI graph."""


@dataclass(frozen=True)
class Context:
    """What an operation knows about the records it was given."""

    keys: Callable[[], Keys]
    """One random key a record, made from the seed, the epoch, the record and the operation's tag."""
    locate: Callable[[int], str]
    """The file and line of the nth record, ready to print."""
    workspace: Workspace
    indexes: Sequence[int] = (NO_RECORD,)
    """Each record's index in the task, for `workspace.beat`."""
    may_draw: bool = True
    """If not, the global generators are only watched for draws, which is much cheaper than seeding them."""


class Operation(ABC):
    """Turns records into as many records. Pure: the result depends on each record and its key alone."""

    @abstractmethod
    def apply(self, records: Sequence[Any], context: Context) -> Sequence[Any]:
        """`records` may be `Columns`, and so may the result. It must leave its input as it is."""

    @property
    @abstractmethod
    def tag(self) -> str:
        """Keys the operation's random draws. It must never change, whatever the class is called."""

    @property
    def identity(self) -> object:
        """All that the results depend on, for a cache's key. By default the tag, and the attributes by name."""
        return [self.tag, without_cached(self)]

    @property
    def left_out(self) -> str | None:
        """The files that it reads and `identity` does not cover, in words."""
        return None

    @property
    def name(self) -> str:
        """What statistics and errors call it."""
        return self.tag

    @property
    def writes(self) -> Collection[str] | None:
        """The fields that it adds, changes or removes, or None if it may touch any."""
        return None

    @property
    def runs_user_code(self) -> bool:
        """If so, `identity` may not cover all that it does, and it may touch or draw anything."""
        return False

    @property
    def needs_process(self) -> bool:
        """Whether it may hold the GIL, crash or hang, so that by default it runs in supervised processes."""
        return self.runs_user_code

    @property
    def is_random(self) -> bool:
        """Whether the result depends on the keys."""
        return False

    @property
    def skip_advice(self) -> str | None:
        """How to skip bad records in a pass that runs it, if not by `skip_errors` before the verb that asked for it."""
        return f"skip_errors() must come right after {self.name} to guard its pass." if self.gives_several else None

    @property
    def gives_several(self) -> bool:
        """Whether each result is a sequence of records, which the pipeline lays end to end."""
        return False

    def needs(self, after: Needs) -> Needs | None:
        """The input fields that it takes to make the output fields that are used. None if it may look at any."""
        return None

    def writing_only(self, field: str) -> "Operation":
        """The cheapest operation that gives `field`, one of those that it `writes`, the same values.

        That one may leave out every other field. It should not be random if this field's values are not.
        """
        return self

    def only(self, after: Needs) -> "Operation | None":
        """The cheapest operation that gives these fields as it does. None if they pass through it unchanged."""
        if self.writes is None:
            return self
        if not any(map(after.has, self.writes)):
            return None
        return self.writing_only(*after.names) if len(after.names) == 1 and not after.also else self

    def require_fit_after(self, before: Sequence["Operation"]) -> None:  # noqa: B027
        """Raises if it cannot follow these operations."""

    def source_of(self, field: str) -> str | None:
        """The input field whose values this output field holds unchanged, if there is one."""
        return None if self.writes is None or field in self.writes else field

    def split(self, target: Target) -> "Halves | None":
        """Its parts for the workers and for `target`. None if it cannot be split."""
        return None

    def finishing(self, fields: Sequence[str], rest: Any) -> "Operation | None":
        """The operation as it is if it gets these fields unfinished, and does the `rest` of an earlier one for tensors.

        None if it cannot.
        """
        return None


class Halves(NamedTuple):
    host: Operation
    rest: Any
    """A description of what is left to do."""
    field: str
    """The field that the host's part leaves unfinished."""


class BuiltIn(ABC):
    """A public set of options for `map`, such as `Decode`. The engine runs its operation, which stays private."""

    @abstractmethod
    def _operation(self) -> "BuiltInOperation": ...


@dataclass(frozen=True)
class BuiltInOperation(Operation):
    public: BuiltIn
    """What the user made. It stands for the operation in the key of a function that captures a dataset."""


def operation_of(built_in: BuiltIn) -> Operation:
    return built_in._operation()  # noqa: SLF001
