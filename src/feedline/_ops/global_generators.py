"""Making draws from the global generators of `random`, NumPy and torch depend on the record alone."""

import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")


def seeded(keys: list[int], loop: Callable[[Callable[[int], T]], list[T]], call: Callable[[int], T]) -> list[T]:
    """`loop(call)`, with the generators seeded by `keys[index]` before each `call(index)`, and restored afterwards.

    That costs about 7 microseconds a call, which cannot be spared where a function seems not to draw: it may draw and
    put the state back, and one that first draws late cannot be called again, as it may have changed its record.
    """
    with borrowed() as seed:

        def seeded_call(index: int) -> T:
            seed(keys[index])
            return call(index)

        return loop(seeded_call)


@contextmanager
def borrowed() -> Iterator[Callable[[int], None]]:
    """Gives the function that seeds the generators, and restores them afterwards."""
    generators = _Borrowed()
    try:
        yield generators.seed
    finally:
        generators.give_back()


def watched(call: Callable[[], T]) -> tuple[T, bool]:
    """The result, and whether a generator was drawn from on the way. The generators are restored."""
    generators = _Borrowed()
    try:
        generators.seed(0)
        return call(), generators.moved()
    finally:
        generators.give_back()


class _Borrowed:
    """The generators, and the states that they had."""

    def __init__(self) -> None:
        self._key = 0
        self._states = random.getstate(), np.random.get_state()
        self._torch: Any = getattr(sys.modules.get("torch"), "default_generator", None)
        if self._torch is None:
            _imports.watch(self._look_for_torch)
        else:
            self._restore_torch = partial(self._torch.set_state, self._torch.get_state())

    def seed(self, key: int) -> None:
        self._key = key
        random.seed(key)
        np.random.seed(key >> 32)  # torch takes the low half, and from the same half both would draw the same bits.
        if self._torch is not None:
            self._torch.manual_seed(key)

    def moved(self) -> bool:
        after = self._snapshot()
        self.seed(self._key)
        return after != self._snapshot()

    def _snapshot(self) -> object:
        numpy: Any = np.random.get_state()
        return random.getstate(), bytes(numpy[1]), numpy[2:], self._torch and self._torch.get_state().numpy().tobytes()

    def give_back(self) -> None:
        _imports.watchers.discard(self._look_for_torch)
        random.setstate(self._states[0])
        np.random.set_state(self._states[1])
        if self._torch is not None:
            self._restore_torch()

    def _look_for_torch(self) -> None:
        if self._torch is None and (generator := getattr(sys.modules.get("torch._C"), "default_generator", None)):
            # It is new, so its seed is its state. Asking for the state itself crashes a half-imported torch.
            self._torch, self._restore_torch = generator, partial(generator.manual_seed, generator.initial_seed())
            generator.manual_seed(self._key)


class _Imports:
    """An import hook that seeds torch while a user's function is importing it, and so before its first draw."""

    def __init__(self) -> None:
        self.watchers: set[Callable[[], None]] = set()

    def watch(self, watcher: Callable[[], None]) -> None:
        self.watchers.add(watcher)
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name.startswith("torch."):
            for watcher in self.watchers.copy():
                watcher()


_imports = _Imports()
