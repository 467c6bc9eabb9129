"""What `Decode(augment=...)` takes: things that turn a record's key into steps.

The draws are part of the frozen order, so a released class's `_draw` and `_tag` never change.
"""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn

import numpy as np

from feedline._ops.operation import BuiltIn
from feedline._plan.keys import Keys, subkeys, uniform
from feedline.vision import _arguments
from feedline.vision._steps import STEP, Canvas, Steps


class Augmentation(BuiltIn):
    """Random changes to resized uint8 pixels. `p` is the chance that a record gets them."""

    _tag: ClassVar[str]
    p: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "p", _arguments.number("p", self.p, 0, 1))

    def _operation(self) -> NoReturn:
        name = type(self).__name__
        raise TypeError(f"{name} is a part of Decode, not a map of its own.\nWrite Decode(..., augment=[{name}(...)]).")

    @abstractmethod
    def _draw(self, keys: Keys, canvas: Canvas) -> Steps: ...


class Warping(Augmentation):
    """One that moves pixels, which masks and boxes cannot follow."""


def draw_steps(augmentations: Sequence[Augmentation], keys: Keys, canvas: Canvas) -> Steps:
    """The steps of all the augmentations, one after another."""
    return np.concatenate([np.zeros((len(keys), 0, STEP)), *_draw_each(augmentations, keys, canvas)], axis=1)


def _draw_each(augmentations: Sequence[Augmentation], keys: Keys, canvas: Canvas) -> Iterator[Steps]:
    """Keys count by class, so adding an augmentation leaves the draws of other kinds as they are."""
    seen: Counter[str] = Counter()
    for each in augmentations:
        tag, draw = each._tag, each._draw  # noqa: SLF001
        own = subkeys(keys, tag, seen[tag])
        seen[tag] += 1
        steps = draw(own, canvas)
        if each.p < 1:
            steps[uniform(subkeys(own, "p"), 1)[:, 0] >= each.p] = 0
        yield steps


def first_warp(augmentations: Sequence[Augmentation]) -> Augmentation | None:
    """The first that may move pixels."""
    found = (first_warp(each.choices) if isinstance(each, OneOf) else each for each in augmentations)
    return next((each for each in found if isinstance(each, Warping)), None)


def checked(name: str, value: Any) -> tuple[Augmentation, ...]:
    if not isinstance(value, list | tuple):
        raise TypeError(f"{name} must be a list, as in [RandAugment(), Erase()], not {value!r}.")
    for each in value:
        if isinstance(each, type) and issubclass(each, Augmentation):
            raise TypeError(f"{name} holds the class {each.__name__}.\nWrite {each.__name__}().")
        if not isinstance(each, Augmentation):
            raise TypeError(
                f"{name} takes the augmentations of feedline.vision, not {each!r}.\n"
                "Run other functions with map() or random_map(), after Decode."
            )
    return tuple(value)


@dataclass(frozen=True)
class OneOf(Augmentation):
    """One of the `choices`, each as likely. The one that is drawn still heeds its own `p`."""

    choices: Sequence[Augmentation]
    p: float = 1.0
    _tag = "OneOf"

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "choices", checked("OneOf", self.choices))
        if not self.choices:
            raise ValueError("OneOf needs at least one augmentation to choose.")

    def _draw(self, keys: Keys, canvas: Canvas) -> Steps:
        drawn = list(_draw_each(self.choices, keys, canvas))
        chosen = (uniform(keys, 1)[:, 0] * len(drawn)).astype(np.int64)
        steps = np.zeros((len(keys), max(each.shape[1] for each in drawn), STEP))
        for index, each in enumerate(drawn):
            steps[chosen == index, : each.shape[1]] = each[chosen == index]
        return steps
