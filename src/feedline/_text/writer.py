"""What `Tokenize` and `Chat` share: each writes a field of tokens, and must not lose another's."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from feedline._ops.operation import BuiltInOperation, Operation
from feedline._text.roles import TOKENS


@dataclass(frozen=True)
class TokenWriter(BuiltInOperation):
    @property
    @abstractmethod
    def chosen_field(self) -> str | None:
        """The user's `into=`."""

    @property
    def into(self) -> str:
        return self.chosen_field or TOKENS

    def beside(self, name: str) -> str:
        """What a field that goes with the ids is called: `chosen_input_ids` has `chosen_labels`."""
        return self.into.removesuffix(TOKENS) + name if self.into.endswith(TOKENS) else f"{self.into}_{name}"

    def require_fit_after(self, before: Sequence[Operation]) -> None:
        if self.chosen_field == TOKENS:
            return
        for operation in reversed(before):
            if isinstance(operation, TokenWriter) and operation.into == self.into:
                raise ValueError(
                    f"This {self.name} would replace the {self.into!r} that an earlier {operation.name} made.\n"
                    'Give one of them another field with into=. If the first ids may go, pass into="input_ids".'
                )
            if operation.source_of(self.into) != self.into:
                return


def require_field_name(into: object) -> None:
    if not isinstance(into, str | None):
        raise TypeError(f"into must be the name of a field, not {into!r}.")
