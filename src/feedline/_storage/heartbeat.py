"""Heartbeats from a long fetch, so that its worker does not time out."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")
A = TypeVar("A")

_listeners: ContextVar[tuple[Callable[[], object], ...]] = ContextVar("listeners", default=())


@contextmanager
def listening(listener: Callable[[], object]) -> Iterator[None]:
    """Calls `listener`, after any outer ones, whenever storage makes progress in this thread."""
    token = _listeners.set((*_listeners.get(), listener))
    try:
        yield
    finally:
        _listeners.reset(token)


def while_calling(listener: Callable[[], object], read: Callable[[A], T], argument: A) -> T:
    with listening(listener):
        return read(argument)


def beat() -> None:
    for listener in _listeners.get():
        listener()
