"""Looks names up in functions, classes and containers, without running the user's functions."""

import builtins
import copyreg
import itertools
import re
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partialmethod, singledispatchmethod
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from feedline._cache.bytecode import Constant, Import, Path, parameters_of
from feedline._cache.digest import BY_TEXT, PLAIN, digest_of
from feedline._cache.origin import is_users, package_of, users_module
from feedline._sources.listing import ListedSource
from feedline._text.tokenizer import is_tokenizer

_DEEPEST_DATA = 12  # A digest takes nested containers whole down to here.


def is_users_function(value: Any) -> bool:
    """A decorator's wrapper has the module of the function that it wraps, so its globals tell whose it is."""
    module = value.__globals__.get("__name__") if isinstance(value, FunctionType) else "builtins"
    return is_users(module) and not str(module).startswith("namedtuple_")


def inside_decorator(member: Any) -> list[Any]:
    """What a method runs if a library has wrapped it, as `torch.no_grad()` does. Empty for any other member."""
    if isinstance(member, partialmethod):
        return [member.func, member.args, member.keywords]
    if isinstance(member, singledispatchmethod):
        return list(member.dispatcher.registry.values())
    return [member] if isinstance(member, FunctionType) and "__wrapped__" in vars(member) else []


def class_names(classes: Any) -> Any:
    """Of a class, or of each in a tuple of them."""
    return list(map(class_names, classes)) if isinstance(classes, tuple) else getattr(classes, "__qualname__", None)


def is_leaf(value: Any) -> bool:
    """Whether a digest takes it whole, as one of the kinds that it knows."""
    package = package_of(type(value))
    return (
        type(value) in PLAIN
        or package in BY_TEXT
        or isinstance(value, np.ndarray | np.generic | np.dtype | np.ufunc | re.Pattern | bytearray | ListedSource)
        or (package, True) in (("torch", hasattr(type(value), "detach")), ("PIL", hasattr(type(value), "tobytes")))
        or is_tokenizer(value)
    )


def is_data(value: Any, filled: Mapping[int, Any]) -> bool:
    """Whether it is only built-in containers of plain values and arrays. It goes level by level, which is quick."""
    level = [value]
    for _ in range(_DEEPEST_DATA):
        kinds = {*map(type, level)} - PLAIN - {np.ndarray}
        if not kinds:
            return True
        containers = {id(item): item for item in level if type(item) in kinds}
        if not kinds <= {list, tuple, set, frozenset, dict} or not filled.keys().isdisjoint(containers):
            return False
        values = (item.values() for item in containers.values() if type(item) is dict)
        level = list(itertools.chain(*containers.values(), *values))
    return False


def items_of(value: Any) -> dict[Any, Any] | None:
    """By key or position, in an order that is the same in every process. None if they cannot be listed."""
    with suppress(Exception):
        if not isinstance(value, Mapping):
            items: Iterable[Any] = sorted(value, key=digest_of) if isinstance(value, set | frozenset) else value
            return dict(enumerate(items))
        return {key: value[key] for key in (sorted(value) if {*map(type, value)} <= {str} else value)}
    return None


def registered_state(value: Any) -> list[Any] | None:
    """The pickled state of an object that pickles through `copyreg`, or by its name."""
    with suppress(Exception):
        reduce = copyreg.dispatch_table.get(type(value))
        reduced: Any = reduce(value) if reduce else value.__reduce_ex__(4)
        return [(), None] if isinstance(reduced, str) else [reduced[1:3], None]
    return None


def member_of(cls: type, name: str) -> tuple[type | None, Any]:
    """The class that defines the name, and what it defines."""
    return next(((base, vars(base)[name]) for base in cls.__mro__ if name in vars(base)), (None, None))


def home_of(function: FunctionType, name: str) -> tuple[object, Any] | None:
    """The cell or the module's dict that holds one of the function's variables, and its value."""
    if name in function.__code__.co_freevars:
        cell = (function.__closure__ or ())[function.__code__.co_freevars.index(name)]
        with suppress(ValueError):  # Not assigned yet.
            return cell, cell.cell_contents
    elif name in function.__globals__:
        return function.__globals__, function.__globals__[name]
    return None


def imported(statement: Import, function: FunctionType) -> ModuleType | None:
    """Of libraries only `os` and `sys` matter, since they lead to the environment and the command line."""
    module = users_module(statement, function)
    if module is None and statement.name.partition(".")[0] not in ("os", "sys"):
        return None
    name = module.__name__ if module else statement.name
    return sys.modules.get(name if statement.members else name.partition(".")[0])


def resolve(path: Path, function: FunctionType, scope: Mapping[str, Any]) -> Any:
    """The value of an expression, or None if that takes more than looking names up."""
    root = path.root
    value: Any = None
    if isinstance(root, Import):
        value = imported(root, function)
    elif root and root in scope:
        value = scope[root]
    elif root is not None and root not in parameters_of(function.__code__):
        value = (home_of(function, root) or (None, vars(builtins).get(root)))[1]
    for step in path.steps:
        if isinstance(step, Constant):
            value = value.get(step.value) if type(value) is dict else None
        elif not isinstance(value, type) and step in getattr(value, "__dict__", ()):
            value = vars(value)[step]
        else:
            member = member_of(value if isinstance(value, type) else type(value), step)[1]
            if isinstance(member, FunctionType | staticmethod | classmethod):
                member = member.__get__(None, value) if isinstance(value, type) else member.__get__(value, type(value))
            value = member
    return value


def constant(argument: Any, function: FunctionType, scope: Mapping[str, Any]) -> Any:
    return resolve(argument, function, scope) if isinstance(argument, Path) else getattr(argument, "value", None)


def is_class_data(name: str, member: Any) -> bool:
    """Whether it is a value that the user gave a class, and no method, slot or note of Python's own."""
    is_descriptor = hasattr(type(member), "__get__") and not is_users(type(member).__module__)
    return not (is_descriptor or re.fullmatch("_.*_|_abc_impl|_is_protocol|_fields|_field_defaults", name))
