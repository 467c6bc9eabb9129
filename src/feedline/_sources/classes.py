"""`classes=`: the names of a dataset's classes, in the order of their labels."""

from collections import Counter
from collections.abc import Iterable, Mapping, Set
from numbers import Integral
from typing import Final, Literal

SORTED: Final = "sorted"
"""Numbers the names that the data holds, in sorted order."""

Classes = Iterable[str | int] | None
ClassNames = tuple[str, ...] | Literal["sorted"] | None


def class_names(classes: Classes) -> ClassNames:
    """The checked option. An integer stands for its digits, and "" for a label that no class has."""
    if classes is None:
        return None
    if isinstance(classes, str) and classes == SORTED:
        return SORTED
    if isinstance(classes, str | bytes | Mapping | Set) or not isinstance(classes, Iterable):
        raise TypeError(
            f'classes takes a list of names in the order of their labels, or "sorted", '
            f"not this {type(classes).__name__}.\nAnother dataset's are in its .source.classes."
        )
    given = list(classes)
    if others := [name for name in given if not isinstance(name, str | Integral)]:
        raise TypeError(f"classes takes names, not {others[0]!r}.")
    names = tuple(map(str, given))
    if not any(names):
        raise ValueError("classes is empty.\nName each class, or leave the option out.")
    if repeated := [name for name, count in Counter(filter(None, names)).items() if count > 1]:
        raise ValueError(f"classes has {repeated[0]!r} more than once.\nName each class once: its place is its label.")
    return names
