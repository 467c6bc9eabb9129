"""Heartbeats from a long fetch, so that its worker does not time out."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")
A = TypeVar("A")

_listener: ContextVar[Callable[[], object] | None] = ContextVar("listener", default=None)


def while_calling(listener: Callable[[], object], read: Callable[[A], T], argument: A) -> T:
    """`read(argument)`, during which `listener` is called whenever storage makes progress."""
    token = _listener.set(listener)
    try:
        return read(argument)
    finally:
        _listener.reset(token)


def beat() -> None:
    if listener := _listener.get():
        listener()
