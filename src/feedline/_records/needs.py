"""Which fields of a record are used, so that a source can leave the others unparsed."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple


class Needs(NamedTuple):
    """A hint: a source may give more. It gives all of a record that lacks one of `names`, for the error's sake."""

    names: frozenset[str]
    also: Callable[[str], object] | None = None
    """True for the other fields that are used, where a record has them."""

    def has(self, name: str) -> bool:
        return name in self.names or (self.also is not None and bool(self.also(name)))

    def plus(self, names: Iterable[str]) -> Needs:
        return self._replace(names=self.names.union(names))

    def without(self, names: Iterable[str]) -> Needs:
        return self._replace(names=self.names.difference(names))
