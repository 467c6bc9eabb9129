"""`batch_by_length`: a budget on a field of numbers, turned into whole units so that token batches can plan it."""

import math
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Literal, Self

import numpy as np

from feedline._arguments import one_of, whole_number
from feedline._errors import DataError, shortened
from feedline._text.budget import Budget

TooLongToCut = Literal["raise", "drop"]

_BITS = 30  # The budget is just under 2**30 units.
_SHORTEST = 1 << 13  # Units. So records of length 0 still fill a micro-batch, and a stream's buffer.
_LONGEST = 2.0**62


@dataclass(frozen=True)
class LengthBudget(Budget):
    """Its "tokens" are units of a power of two, which scales a float exactly. Lengths are rounded up to them."""

    most: float = field(kw_only=True)

    @classmethod
    def of(cls, most: float, max_records: int | None, too_long: TooLongToCut) -> Self:
        if isinstance(most, bool) or not isinstance(most, Real):
            raise TypeError(f"most must be a number, not {most!r}.")
        if not 1e-100 < (most := float(most)) < 1e100:
            raise ValueError(f"most must be finite and above 0, not {most}.")
        one_of("too_long", too_long, TooLongToCut)
        max_records = max_records if max_records is None else whole_number("max_records", max_records)
        return cls(math.ceil(math.ldexp(math.frexp(most)[0], _BITS)), max_records, 1, too_long, most=most)

    @property
    def scale(self) -> float:
        """Units in a length of 1."""
        return 2.0 ** (_BITS - math.frexp(self.most)[1])

    def units(self, lengths: Any) -> Any:
        """Of one length or an array of them, none negative."""
        return np.maximum(np.ceil(np.minimum(lengths, _LONGEST / self.scale) * self.scale), _SHORTEST).astype(np.int64)

    def refusal(self, where: str, length: int, key: str) -> DataError:
        found = f"{length / self.scale:.7g}" if length < _LONGEST else "huge"
        return DataError(
            f"{where}: its {key!r} is {found}, which does not fit in a micro-batch of {self.most:.7g}.\n"
            'Raise that budget, or pass too_long="drop".'
        )

    def __str__(self) -> str:
        return f"batch_by_length({self.most!r}, max_records={self.max_records}, too_long={self.too_long!r})"


def no_length(where: str, key: str, value: object) -> DataError:
    return DataError(
        f"{where}: field {key!r} is {shortened(repr(value))}, and batch_by_length() needs a number from 0 up.\n"
        "Name another field, or correct it with map(). For a field of tokens, use batch_by_tokens()."
    )
