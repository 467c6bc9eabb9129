"""Making draws from the global generators of `random`, NumPy and torch depend on the record alone."""

import random
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

T = TypeVar("T")

_WATCHED_CALLS = 64


class _Generator(NamedTuple):
    seed: Callable[[int], object]
    get_state: Callable[[], Any]
    set_state: Callable[[Any], object]
    comparable: Callable[[Any], object]

    def snapshot(self) -> object:
        return self.comparable(self.get_state())


def _generators() -> dict[str, _Generator]:
    generators = {
        "random": _Generator(random.seed, random.getstate, random.setstate, lambda state: state),
        "numpy": _Generator(
            # Given the same two words, NumPy would repeat the very numbers that `random` draws.
            lambda key: np.random.seed((key & 0xFFFFFFFF, key >> 32, 1)),
            np.random.get_state,
            np.random.set_state,
            lambda state: (state[1].tobytes(), state[2:]),
        ),
    }
    if default := getattr(sys.modules.get("torch"), "default_generator", None):
        generators["torch"] = _Generator(
            default.manual_seed, default.get_state, default.set_state, lambda state: state.numpy().tobytes()
        )
    return generators


class Seeder:
    """Seeds the generators before each call of one function, and leaves them afterwards as it found them.

    Seeding costs more than many functions do. So after the first calls, a generator that the function has never drawn
    from is merely checked after each task, and the task is done again if it moved. Results are the same either way.
    """

    def __init__(self) -> None:
        self.drawn_from: set[str] = set()
        self._calls = 0

    def run(
        self, keys: Callable[[], Any], loop: Callable[[Callable[[int], T]], list[T]], call: Callable[[int], T]
    ) -> list[T]:
        """`loop(call)`, with the generators seeded by `keys()[index]` before each `call(index)`."""
        while True:
            generators = _generators()
            saved = {name: generator.get_state() for name, generator in generators.items()}
            seeded = set(generators) if self._calls < _WATCHED_CALLS else self.drawn_from & set(generators)
            try:
                results = loop(self._seeding({name: generators[name] for name in seeded}, keys, call))
            except Exception:
                if not self._restore(generators, saved, seeded):
                    raise
            else:
                if not self._restore(generators, saved, seeded):
                    return results

    def _seeding(
        self, seeded: dict[str, _Generator], keys: Callable[[], Any], call: Callable[[int], T]
    ) -> Callable[[int], T]:
        if not seeded:
            return call
        seeds = keys().tolist()

        def seeded_call(index: int) -> T:
            for generator in seeded.values():
                generator.seed(seeds[index])
            before = {name: generator.snapshot() for name, generator in seeded.items() if name not in self.drawn_from}
            result = call(index)
            self._calls += 1
            self.drawn_from.update(name for name, state in before.items() if seeded[name].snapshot() != state)
            return result

        return seeded_call

    def _restore(self, generators: dict[str, _Generator], saved: dict[str, Any], seeded: set[str]) -> bool:
        """Puts the states back, and says whether one that was not seeded may have been drawn from."""
        moved = {
            name
            for name, generator in generators.items()
            if name not in seeded and generator.snapshot() != generator.comparable(saved[name])
        }
        for name in seeded | moved:
            generators[name].set_state(saved[name])
        self.drawn_from |= moved
        return bool(moved) or len(_generators()) > len(generators)  # The function may have imported torch.
