"""A pipeline as the calls that made it. Nothing here reads a record, or shows a credential."""

import copy
import dataclasses
import functools
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar, cast

from feedline._errors import DataError, printable
from feedline._storage.urls import is_url, parse_url

_P = ParamSpec("_P")
_T = TypeVar("_T")

_LINE, _LONGEST_TEXT, _MOST_ITEMS = 100, 200, 6
_SECRET = "storage_options"


class Described:
    """An immutable value that prints as the calls that made it."""

    _calls: tuple[str, ...] = ()

    def __repr__(self) -> str:
        line = ".".join(self._calls)
        return line if len(line) <= _LINE and "\n" not in line else "\n  .".join(self._calls)


def changed(value: _T, **attributes: Any) -> _T:
    """A copy with these attributes replaced."""
    result = copy.copy(value)
    vars(result).update(attributes)
    return result


def described(make: Callable[_P, _T]) -> Callable[_P, _T]:
    """For a function or a method that returns a pipeline, which then prints with this call."""
    is_method = "." in make.__qualname__

    @functools.wraps(make)
    def recording(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        before, given = (cast(Described, args[0])._calls, args[1:]) if is_method else ((), args)  # noqa: SLF001
        return changed(make(*args, **kwargs), _calls=(*before, call(make.__name__, given, kwargs)))

    return recording


def call(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    named = (f"{printable(key)}={'...' if key == _SECRET else shown(value)}" for key, value in kwargs.items())
    return f"{name}({', '.join([*map(shown, args), *named])})"


def shown(value: Any) -> str:
    """Short, and the same in every process. It calls no user's `repr`, which may be huge or hold anything."""
    if isinstance(value, Described):
        return repr(value).replace("\n", "\n  ")
    if isinstance(value, str | os.PathLike):
        return _text(os.fsdecode(value))
    if value is None or isinstance(value, int | float | range) or getattr(value, "ndim", None) == 0:
        return str(value)
    if isinstance(value, functools.partial):
        return f"partial({shown(value.func)}, ...)"
    if inspect.isroutine(value) or inspect.isclass(value):
        return printable(value.__name__)
    if type(value) in (list, tuple, dict):
        return _container(value)
    if type(value).__module__.startswith("feedline.") and dataclasses.is_dataclass(value):
        return _options(value)
    return f"<{printable(type(value).__name__)}>"


def _text(text: str) -> str:
    try:
        text = str(parse_url(text)) if is_url(text) else text
    except DataError:  # Then nothing tells which part of it is secret.
        text = "..."
    return repr(text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}...")


def _container(value: Any) -> str:
    if isinstance(value, dict):
        items = [f"{shown(key)}: {shown(item)}" for key, item in value.items()]
        is_long = sum(map(len, items)) > _LINE
        return "{" + ("".join(f"\n  {item}," for item in items) + "\n" if is_long else ", ".join(items)) + "}"
    if len(value) > _MOST_ITEMS or any(isinstance(item, list | dict) for item in value):
        return f"<{type(value).__name__} of {len(value):,}>"
    return ("[{}]" if isinstance(value, list) else "({})").format(", ".join(map(shown, value)))


def _options(value: Any) -> str:
    """A built-in operation, less its defaults."""
    pairs = [(field, getattr(value, field.name)) for field in dataclasses.fields(value)]
    needed = [item for field, item in pairs if field.default is dataclasses.MISSING]
    chosen = {field.name: item for field, item in pairs if field.default not in (dataclasses.MISSING, item)}
    return call(type(value).__name__, needed, chosen)
