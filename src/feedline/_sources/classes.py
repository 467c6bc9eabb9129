"""`classes=`: the names of a dataset's classes, in the order of their labels."""

from collections import Counter
from collections.abc import Iterable, Mapping, Set
from numbers import Integral

Classes = Iterable[str | int] | None


def class_names(classes: Classes) -> tuple[str, ...] | None:
    """The checked names. An integer stands for its digits, so `range(12)` puts the folder "10" after "9"."""
    if classes is None:
        return None
    if isinstance(classes, str | bytes | Mapping | Set) or not isinstance(classes, Iterable):
        raise TypeError(
            f"classes takes a list of names in the order of their labels, not a {type(classes).__name__}.\n"
            "Another dataset's are in its .source.classes."
        )
    given = list(classes)
    if others := [name for name in given if not isinstance(name, str | Integral)]:
        raise TypeError(f"classes takes names, not {others[0]!r}.")
    names = tuple(map(str, given))
    if not names:
        raise ValueError("classes is empty.\nName each class, or leave the option out.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"classes has {repeated[0]!r} more than once.\nName each class once: its place is its label.")
    return names
