"""Follows a function's variables to all that it can read, and collects what a digest does not hold yet.

A variable is followed through attributes, items, methods and calls of the user's functions. Where it goes out of sight,
say into `vars` or a library, all of it counts. No code of the user's is run.
"""

import enum
import os
import re
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property, partial
from types import BuiltinMethodType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from feedline._cache import outside
from feedline._cache.bytecode import Constant, How, Import, Use, parameters_of, uses_in
from feedline._cache.digest import CODE, PLAIN, names_in, state_of
from feedline._cache.findings import ABSENT, Findings, Found, Holds
from feedline._cache.lookup import (
    class_names,
    constant,
    home_of,
    imported,
    inside_decorator,
    is_class_data,
    is_data,
    is_leaf,
    is_users_function,
    items_of,
    member_of,
    registered_state,
    resolve,
)
from feedline._cache.origin import is_users, package_of, unwrapped
from feedline._ops.operation import BuiltInOperation
from feedline._pickling import without_cached

_CONTAINERS = (list, tuple, set, frozenset, dict, deque)
_MUTATORS = frozenset({"add", "append", "appendleft", "clear", "extend", "move_to_end", "setdefault", "update"})
_CONSTRUCTORS = frozenset({"__init__", "__new__", "__post_init__"})
_BOOKKEEPING = re.compile(
    r"__(setattr|delattr|[gs]etstate|reduce|reduce_ex|repr|eq|hash|del|init_subclass|annotate.*)__"
)
_NEVER_CALL = frozenset({"abc", "builtins", "enum", "typing"})
_WITH_SLOTS = ([dict, dict], [type(None), dict])


def reach(values: tuple[Any, ...], holds: Holds, states: Mapping[int, list[Any]], is_held: bool = True) -> Findings:
    """What the functions among `values` read. `states` has the pickled states that are known already, by `id`.

    `is_held` tells whether the digest holds `values` themselves.
    """
    findings = Findings(holds)
    while True:
        _Walk(findings, states).run(Found(values, "", is_held))
        if findings.is_complete:
            return findings
        findings = Findings(holds, findings)


class _Walk:
    def __init__(self, findings: Findings, states: Mapping[int, list[Any]]) -> None:
        self._findings, self._states = findings, states
        self._queue: deque[tuple[Found, Callable[[], None]]] = deque()

    def run(self, root: Found) -> None:
        self._start(root)
        while self._queue:
            found, follow = self._queue.popleft()
            try:
                follow()
            except Exception as error:  # An object may raise from any attribute, and that must not stop a pass.
                self._findings.gap(found, f"raised {type(error).__name__} when it was examined")

    def _start(self, found: Found) -> None:
        if type(found.value) in (list, tuple):
            for item in found.value:
                self._start(found.part(item))
        else:
            found = found._replace(label=getattr(found.value, "__name__", type(found.value).__name__))
            self._call(found) if callable(found.value) else self._read(found)

    # Functions, and what they do with their variables.

    def _call(self, found: Found, given: Mapping[int | str, Found] = {}) -> None:
        """Follows the callee, and each of the `given` arguments into it."""
        value = found.value
        if isinstance(value, partial):
            bound: dict[Any, Any] = dict(enumerate(value.args)) | value.keywords
            arguments = {at: found.part(item, f"'s argument {at!r}") for at, item in bound.items()}
            self._findings.note(found, list(bound))
            self._call(found.part(value.func), arguments | _shifted(given, len(value.args)))
        elif isinstance(value, MethodType) and is_users_function(function := unwrapped(value.__func__)):
            receiver = found.part(value.__self__)
            self._enter(found.part(function), {0: receiver, **_shifted(given, 1)}, receiver)
        elif is_users_function(function := unwrapped(value) if hasattr(type(value), "cache_info") else value):
            self._enter(found.part(function), given)
        elif is_users_function(function := member_of(type(value), "__call__")[1]):
            self._call(found.part(MethodType(function, value)), given)
        else:
            for each in (found, *given.values()):
                self._read(each)

    def _enter(self, found: Found, given: Mapping[int | str, Found], receiver: Found | None = None) -> None:
        function = found.value
        code, parameters = function.__code__, parameters_of(function.__code__)
        own = {parameters[0]: receiver} if receiver and parameters else {}
        if self._findings.is_new(found, "code"):
            self._findings.names |= names_in(code).union(parameters)
            found = self._findings.at(found, function, CODE, function)
            self._queue.append((found, partial(self._follow_function, found)))
        for at, argument in given.items():
            name = parameters[at] if isinstance(at, int) and at < code.co_argcount else at
            if not isinstance(name, str) or name not in parameters:
                self._read(argument)
            elif self._findings.is_new(argument, name, id(function), id(receiver and receiver.value)):
                self._queue.append((argument, partial(self._follow_parameter, function, name, own | {name: argument})))

    def _follow_function(self, found: Found) -> None:
        function = found.value
        code, found = function.__code__, found._replace(function=function)
        self._findings.note(found, code)
        positional = code.co_varnames[: code.co_argcount]
        defaults = dict(zip(positional[::-1], (function.__defaults__ or ())[::-1], strict=False))
        for name, value in (defaults | (function.__kwdefaults__ or {})).items():
            self._follow_parameter(function, name, {name: found.part(value)._replace(label=name)})
        for use in uses_in(code):
            root = use.path.root
            if use.call and use.how is How.CALLED and (what := outside.unseen_input(use.call, function)):
                self._findings.gap(found._replace(label=f"{use.call.callee}(...)"), what)
            if isinstance(root, Import) and (module := imported(root, function)):
                self._follow(found.part(module)._replace(label=module.__name__), use.path.steps, use, function, {})
            elif isinstance(root, str) and root not in parameters_of(code) and (home := home_of(function, root)):
                start = found._replace(label="")
                if variable := self._findings.step(start, home[0], root, home[1], use if not use.path.steps else None):
                    self._follow(variable, use.path.steps, use, function, {})

    def _follow_parameter(self, function: FunctionType, name: str, scope: dict[str, Found]) -> None:
        found = scope[name] if scope[name].function else scope[name]._replace(label=name, function=function)
        for use in uses_in(function.__code__):
            if use.path.root == name and (use.path.steps or use.how is not How.ASSIGNED):
                self._follow(found, use.path.steps, use, function, scope)

    def _follow(
        self, found: Found, steps: tuple[str | Constant, ...], use: Use, function: FunctionType, scope: dict[str, Found]
    ) -> None:
        """Takes the steps from a value, and then does as `use` says."""
        value, call = found.value, use.call if use.how is How.CALLED else None
        known = {name: each.value for name, each in scope.items()}
        key = constant(call.arguments.get(0, call.arguments.get("key")), function, known) if call else None
        if value is os.environ or value is os.getenv:
            if call and steps == ("setdefault",):
                self._read_environment(found, key, constant(call.arguments.get(1), function, known))
            elif use.how not in (How.ASSIGNED, How.FILLED):
                self._read_environment(found, steps[0].value if steps and isinstance(steps[0], Constant) else key)
        elif call and len(steps) == 1 and _is_mutator(value, steps[0]):
            self._findings.filled[id(value)] = value
            if steps[0] == "setdefault":
                self._read(found)
        elif type(value) is dict and steps == ("get",) and isinstance(key, str):
            self._follow(found, (Constant(key),), Use(use.path), function, scope)
        elif steps:
            if following := self._into(found, steps[0], use if len(steps) == 1 else None):
                self._follow(following, steps[1:], use, function, scope)
        elif use.how is How.CALLED:
            self._call(found)
        elif use.how is How.PASSED and use.call:
            callee = resolve(use.call.callee, function, known)
            if callee is bool:
                self._test(found)
            elif callee is isinstance:
                self._findings.note(found, class_names(value if use.argument else type(value).__mro__))
            elif callee is not print and not outside.is_reporting(getattr(callee, "__self__", None)):
                self._pass(found, use.argument, callee)
        elif use.how is How.FILLED and isinstance(value, (*_CONTAINERS, np.ndarray)):
            self._findings.filled[id(value)] = value
        elif use.how is How.TESTED:
            self._test(found)
        elif use.how is not How.ASSIGNED:
            self._read(found)

    def _pass(self, found: Found, at: int | str, callee: Any) -> None:
        """The callee itself is followed where it is called, so only the argument is followed here."""
        while isinstance(callee, partial):
            at, callee = at + len(callee.args) if isinstance(at, int) else at, callee.func
        if is_users_function(method := member_of(type(callee), "__call__")[1]):
            callee = MethodType(method, callee)
        function = unwrapped(callee) if isinstance(callee, MethodType) else callee
        if not is_users_function(function):
            self._read(found)
        elif isinstance(callee, MethodType):
            self._enter(found.part(function), _shifted({at: found}, 1), found.part(callee.__self__))
        else:
            self._enter(found.part(function), {at: found})

    def _test(self, found: Found) -> None:
        if type(found.value) in _CONTAINERS:
            self._findings.note(found, id(found.value) in self._findings.filled or bool(found.value))
        elif any(member_of(type(found.value), name)[0] for name in ("__bool__", "__len__")):
            self._read(found)
        else:
            self._findings.note(found, "is set")

    def _read_environment(self, found: Found, name: object, default: Any = None) -> None:
        if not isinstance(name, str):
            self._findings.gap(found, "is read by a name that is computed")
        elif outside.is_credential(name) or outside.is_local_rank(name):
            self._findings.gap(found._replace(label=f"${name}"), outside.why_left_out(name))
        else:
            value = os.environ.get(name, default)
            self._findings.missed.append([name, value and outside.without_password(str(value))])

    # One step from a value.

    def _into(self, found: Found, step: str | Constant, use: Use | None) -> Found | None:
        """None if the step leads out of sight. All that it may depend on has then been read."""
        value = found.value
        if isinstance(step, Constant):
            if type(value) is dict and id(value) not in self._findings.filled:
                return self._findings.step(found, value, step, value.get(step.value, ABSENT), use)
            if use and use.how is How.ASSIGNED and isinstance(value, dict):
                self._findings.filled[id(value)] = value
            else:
                self._read(found)
            return None
        if isinstance(value, ModuleType):
            return self._in_module(found, step, use)
        if is_leaf(value) or outside.is_inert(value) or isinstance(value, (*_CONTAINERS, Mapping, enum.Enum)):
            return self._out_of_sight(found)
        cls = value if isinstance(value, type) else type(value)
        (base, member), attributes = member_of(cls, step), {} if value is cls else getattr(value, "__dict__", {})
        if is_users_function(function := unwrapped(member)) and (step not in attributes or function is not member):
            return self._method(found, base, step, member, function)
        if step in attributes and not isinstance(member, property):
            return self._findings.step(found, value, step, attributes[step], use)
        if isinstance(member, MemberDescriptorType) and value is not cls and not step.startswith("__"):
            return self._findings.step(found, value, step, getattr(value, step, ABSENT), use)
        if base and is_users(base.__module__) and not hasattr(type(member), "__get__") and not step.startswith("__"):
            if use and use.how is How.ASSIGNED:
                self._findings.assigned.add((id(value), step))
            return self._findings.step(found, base, step, member, use)
        if base is None and not member_of(cls, "__getattr__")[0] and (value is not cls or is_users(cls.__module__)):
            return self._findings.step(found, value, step, ABSENT, use)
        if base is None and (forward := member_of(cls, "__getattr__")[1]) and not is_users_function(forward):
            with suppress(Exception):  # A library's config works its values out when they are asked for.
                if type(item := getattr(value, step)) in PLAIN:
                    return self._findings.step(found, value, step, item, use)
        return self._out_of_sight(found)

    def _out_of_sight(self, found: Found) -> Found | None:
        self._read(found)
        return None

    def _in_module(self, found: Found, name: str, use: Use | None) -> Found | None:
        members = vars(found.value)
        if is_users(found.value.__name__):
            if name == "__dict__" or (name not in members and "__getattr__" in members):
                return self._out_of_sight(found)
            return self._findings.step(found, members, name, members.get(name, ABSENT), use)
        member = members.get(name)
        if member is sys.argv:
            self._findings.missed.append([word for word in sys.argv[1:] if not re.match("--local.rank", word)])
        elif member is os.environ or member is os.getenv or member is os:
            return found.part(member, f".{name}")
        elif member is sys.modules:
            self._findings.gap(found.part(member, f".{name}"), "may give any variable")
        return self._out_of_sight(found)

    def _method(self, found: Found, base: Any, name: str, member: Any, function: FunctionType) -> Found | None:
        if isinstance(member, property | cached_property):
            self._enter(found.part(function), {0: found}, found)
            return None
        cls = found.value if isinstance(found.value, type) else type(found.value)
        if isinstance(member, staticmethod) or (found.value is cls and not isinstance(member, classmethod)):
            return found.part(function)
        return found.part(MethodType(function, cls if isinstance(member, classmethod) else found.value))

    # All of a value.

    def _read(self, found: Found) -> None:
        value = found.value
        if id(value) in self._findings.filled:
            self._findings.changing += [] if found.is_held else [found]
        elif type(value) in PLAIN:
            self._findings.note(found, value)
        elif self._findings.is_new(found, "whole"):
            self._queue.append((found, partial(self._read_parts, found)))

    def _read_parts(self, found: Found) -> None:
        if isinstance(found.value, BuiltInOperation):
            found = found.part(found.value.public)
        value = found.value
        if value is os.environ or value is os.getenv:
            self._read_environment(found, None)
        elif isinstance(value, np.ndarray) and value.dtype.hasobject:
            self._read(found.part(value.tolist()))
        elif is_leaf(value) or is_data(value, self._findings.filled):
            self._findings.note_data(found)
            if isinstance(value, np.ndarray) and hasattr(value, "mask"):
                self._read_attribute(found, value, value.mask, "mask")
        elif isinstance(value, FunctionType | MethodType | BuiltinMethodType | partial):
            self._read_function(found)
        elif hasattr(type(value), "cache_info"):
            self._read(found.part(value.__wrapped__))
        elif isinstance(value, ModuleType):
            self._read_module(found)
        elif isinstance(value, type):
            self._read_class(found, value)
        elif not outside.is_inert(value):
            self._read_class(found, type(value))
            self._read_object(found)

    def _read_function(self, found: Found) -> None:
        value = found.value
        if isinstance(value, partial) or is_users_function(unwrapped(value)):
            self._call(found)
        elif isinstance(value, FunctionType):
            self._findings.note(found, [value.__module__, value.__qualname__] if is_users(value.__module__) else value)
            if wrapped := vars(value).get("__wrapped__"):
                self._read(found.part(wrapped))
                for implementation in vars(value).get("registry", {}).values():  # Of a `functools.singledispatch`.
                    self._read(found.part(implementation))
            elif "<locals>" in value.__qualname__:  # A library made it for the user, from their options.
                for name in value.__code__.co_freevars:
                    cell, item = home_of(value, name) or (value, ABSENT)
                    self._read_attribute(found, cell, item, name)
        elif value.__self__ is os.environ:
            self._read_environment(found, None)
        else:
            self._findings.note(found, value.__name__)
            self._read(found.part(value.__self__))

    def _read_module(self, found: Found) -> None:
        if not is_users(found.value.__name__):
            return self._findings.note(found, found.value)
        for name, item in list(vars(found.value).items()):
            if not (name.startswith("__") or isinstance(item, ModuleType)):
                self._read_attribute(found, vars(found.value), item, name)
        return None

    def _read_class(self, found: Found, cls: type) -> None:
        """Its attributes, and the methods that may be called on `found`, which is the class or an instance."""
        if not is_users(cls.__module__):
            return self._findings.note(found, cls)
        if issubclass(cls, enum.Enum):
            self._findings.note(found, list(cls))
        bases = [base for base in cls.__mro__ if is_users(base.__module__)]
        is_open = "getattr" in self._findings.names or any(
            package_of(base) not in _NEVER_CALL for base in {*cls.__mro__} - {*bases}
        )
        shadowed = {*getattr(found.value, "__dataclass_fields__", ()), *getattr(cls, "_member_names_", ())}
        shadowed.update(() if found.value is cls else getattr(found.value, "__dict__", ()))
        for base, name, member in [(each, *item) for each in bases for item in vars(each).items()]:
            if is_users_function(function := unwrapped(member)) or inside_decorator(function):
                if _BOOKKEEPING.fullmatch(name) or (name in _CONSTRUCTORS and found.value is not cls):
                    continue
                if not (is_open or name in self._findings.names or name.startswith("__")):
                    self._findings.unnamed |= {name, "getattr"}
                elif not is_users_function(function):
                    is_held = found.is_held and isinstance(function, FunctionType)  # A digest skips other descriptors.
                    self._read(found.part(inside_decorator(function))._replace(is_held=is_held))
                elif found.value is cls or isinstance(member, staticmethod | classmethod):
                    self._enter(found.part(function), {})
                else:
                    self._enter(found.part(function), {0: found}, found)
            elif name not in shadowed and is_class_data(name, member):
                self._read_attribute(found, base, member, name)
        return None

    def _read_object(self, found: Found) -> None:
        value = found.value
        if isinstance(value, enum.Enum | str | int | float):
            self._findings.note(found, value)
        elif isinstance(value, (*_CONTAINERS, Mapping)) and (items := items_of(value)) is not None:
            self._findings.note(
                found, list(items) if isinstance(value, Mapping) and is_data(list(items), {}) else len(items)
            )
            for key, item in items.items():
                if not isinstance(key, str):
                    self._read(found.part(key))
                    self._read(found.part(item, "[...]"))
                elif following := self._findings.step(found, value, Constant(key), item):
                    self._read(following)
            if is_users_function(factory := value.default_factory if isinstance(value, defaultdict) else None):
                self._read(found.part(factory))
            if isinstance(value, _CONTAINERS) and is_users(type(value).__module__):
                own = getattr(value, "__dict__", {}).items()
                self._read_attributes(found, {name: item for name, item in own if items.get(name, own) is not item})
        elif state := self._states.get(id(value)) or state_of(value) or registered_state(value):
            self._findings.note(found, getattr(value, "__name__", None) if callable(value) else None)
            arguments, attributes, *rest = *state, None
            if isinstance(attributes, tuple) and [type(part) for part in attributes] in _WITH_SLOTS:
                attributes = (attributes[0] or {}) | attributes[1]
            if isinstance(attributes, dict) and {*map(type, attributes)} <= {str}:
                self._read_attributes(found, attributes)
            else:
                rest.append(attributes)
            for part in (*arguments, *rest):
                if part is not None and part is not type(value) and not (type(part) is list and not part):
                    self._read(self._findings.at(found, value, "<state>", part))
        else:
            if not (is_users(type(value).__module__) and hasattr(value, "__dict__")):
                self._findings.gap(found, f"is a {type(value).__module__}.{type(value).__qualname__}")
            self._read_attributes(found, without_cached(value, getattr(value, "__dict__", {})))

    def _read_attributes(self, found: Found, attributes: dict[str, Any]) -> None:
        if "_forward_hooks" in attributes:  # A torch module, whose unused hooks and flags are no input of the user's.
            unused = {name for name, item in attributes.items() if name[0] == "_" and _is_unset(item)}
            attributes = {name: attributes[name] for name in attributes.keys() - unused - {"training"}}
        for name in sorted(attributes):
            self._read_attribute(found, found.value, attributes[name], name)

    def _read_attribute(self, found: Found, owner: object, value: Any, name: str) -> None:
        if following := self._findings.step(found, owner, name, value):
            self._read(following)


def _is_mutator(value: Any, name: str | Constant) -> bool:
    is_known = isinstance(value, _CONTAINERS) and isinstance(name, str) and name in _MUTATORS
    return is_known and not is_users_function(getattr(type(value), str(name), None))


def _is_unset(value: Any) -> bool:
    return value is None or (isinstance(value, dict | set) and not value)


def _shifted(given: Mapping[int | str, Found], by: int) -> dict[int | str, Found]:
    return {at + by if isinstance(at, int) else at: found for at, found in given.items()}
