"""What a function does with each of its variables, read from its bytecode.

This runs the code on a stack of names instead of values. An instruction that it does not know counts as reading its
operands whole, so a new version of Python can make the answer less exact, but not unsafe.
"""

import dis
from collections import Counter
from collections.abc import Iterator
from enum import Enum, auto
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

_NULL = object()
_IGNORED = ("CACHE", "COPY_FREE_VARS", "EXTENDED_ARG", "MAKE_CELL", "NOP", "NOT_TAKEN", "PRECALL", "RESUME", "TO_BOOL")
_PUSH_NOTHING = ("DELETE_", "DICT_", "JUMP_", "LIST_APPEND", "LIST_EXTEND", "MAP_ADD", "POP_", "SET_ADD", "STORE_")
_NEVER_GO_ON = ("JUMP_BACKWARD", "JUMP_FORWARD", "RAISE_VARARGS", "RERAISE", "RETURN_CONST", "RETURN_VALUE")


class Import(NamedTuple):
    """An import statement inside the function. `import a.b` has no `members`, and gives the module `a`."""

    name: str
    level: int
    members: tuple[str, ...] | None


class Constant(NamedTuple):
    """A literal. As a step of a `Path`, it is an item's key."""

    value: Any


class Path(NamedTuple):
    """An expression such as `args.data["text"]`. `root` is None if it starts from a value that the code computes."""

    root: str | Import | None
    steps: tuple[str | Constant, ...] = ()

    def then(self, step: str | Constant) -> "Path":
        return Path(self.root, (*self.steps, step))

    @property
    def last(self) -> object:
        return self.steps[-1] if self.steps else self.root

    def __str__(self) -> str:
        root = self.root.name if isinstance(self.root, Import) else self.root or ""
        steps = (f".{step}" if isinstance(step, str) else f"[{step.value!r}]" for step in self.steps)
        return (root + "".join(steps)).lstrip(".")


class Call(NamedTuple):
    callee: Path
    arguments: dict[int | str, Any]
    """A `Path`, a `Constant` or None, by position or keyword."""


class How(Enum):
    READ = auto()  # In a way that may depend on all of it.
    TESTED = auto()  # For being None, or true.
    CALLED = auto()
    PASSED = auto()
    ASSIGNED = auto()
    FILLED = auto()  # An item of it is assigned, under a computed key.


class Use(NamedTuple):
    path: Path
    how: How = How.READ
    call: Call | None = None
    argument: int | str = 0
    """Which of the call's arguments it is, if it is passed."""


@lru_cache(maxsize=4096)
def uses_in(code: CodeType) -> list[Use]:
    """The uses of the code's parameters, globals, free variables and imports, in nested functions too."""
    parameters = parameters_of(code)
    return _Scan(code, {name: Path(name) for name in (*parameters, *code.co_freevars)}).uses


def parameters_of(code: CodeType) -> tuple[str, ...]:
    """Those with names of their own, so not `*args` or `**kwargs`."""
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


class _Scan:
    def __init__(self, code: CodeType, variables: dict[str, Path]) -> None:
        self.uses: list[Use] = []
        self._code, self._variables = code, variables
        self._stack: list[Any] = []
        self._keywords: tuple[str, ...] = ()
        self._stores = Counter(
            name for inner in nested(code) for op, name, _ in _instructions(inner) if op.startswith("STORE_")
        )
        self._run()
        if "locals" in code.co_names or "super" in code.co_names:  # These get at variables without loading them.
            self._use(*variables.values())
        for inner in code.co_consts:
            if isinstance(inner, CodeType):
                shared = {name: variables[name] for name in inner.co_freevars if name in variables}
                self.uses += _Scan(inner, shared).uses

    def _run(self) -> None:
        stacks: dict[int, list[list[Any]]] = {}
        goes_on = True
        for op, argument, instruction in _instructions(self._code):
            self._merge([self._stack] * goes_on + stacks.pop(instruction.offset, []))
            if instruction.opcode in dis.hasjrel:
                if "_IF_" in op and op.startswith("POP_"):
                    self._use(*self._pop(1), how=How.TESTED)
                    stacks.setdefault(argument, []).append(self._stack.copy())
                else:
                    before = self._stack.copy()
                    self._unknown(op, instruction, jump=True)
                    stacks.setdefault(argument, []).append(self._stack)
                    self._stack = before
                    self._unknown(op, instruction)
            elif op not in _IGNORED and not self._known(op, argument, instruction):
                self._unknown(op, instruction)
            goes_on = not op.startswith(_NEVER_GO_ON)

    def _merge(self, stacks: list[list[Any]]) -> None:
        """Where branches meet, what they disagree on is no longer followed."""
        self._stack = stacks[0] if stacks else []
        for other in stacks[1:]:
            is_aligned = len(other) == len(self._stack)
            same = [a if is_aligned and a is other[n] else None for n, a in enumerate(self._stack)]
            self._use(*(item for item in (*self._stack, *other) if not any(item is kept for kept in same)))
            self._stack = same

    def _known(self, op: str, argument: Any, instruction: dis.Instruction) -> bool:
        stack = self._stack
        match op:
            case "LOAD_CONST" | "LOAD_SMALL_INT":
                stack.append(Constant(argument))
            case "PUSH_NULL":
                stack.append(_NULL)
            case "LOAD_FAST" if argument in (*self._code.co_cellvars, *self._code.co_freevars):
                stack.append(None)  # The cell, for a nested function, whose own code shows what it does with it.
            case "LOAD_FAST" | "LOAD_DEREF" | "LOAD_CLASSDEREF":
                stack.append(self._variables.setdefault(argument, Path(None)))
            case "LOAD_GLOBAL" | "LOAD_NAME":
                stack += [_NULL, Path(argument)][-_effect(instruction) :]
            case "LOAD_ATTR" | "LOAD_METHOD":
                stack += [_path(*self._pop(1)).then(argument), _NULL][: 1 + _effect(instruction)]
            case "IMPORT_NAME":
                level, members = (getattr(item, "value", None) for item in self._pop(2))
                stack.append(Path(Import(argument, level or 0, members)))
            case "IMPORT_FROM" if stack:
                stack.append(_path(stack[-1]).then(argument))
            case "BINARY_SUBSCR" if stack and _is_key(stack[-1]):
                owner, key = self._pop(2)
                stack.append(_path(owner).then(key))
            case "CONTAINS_OP" if len(stack) > 1 and _is_key(stack[-2]):
                key, owner = self._pop(2)
                self._use(_path(owner).then(key))
                stack.append(None)
            case "BINARY_OP" if instruction.argrepr.endswith("="):
                counter, amount = self._pop(2)  # The sum goes back where it came from, so only a local one is read.
                self._use(amount, counter if _path(counter).last in self._code.co_varnames else None)
                stack.append(None)
            case "COPY" if len(stack) >= argument:
                stack.append(stack[-argument])
            case "SWAP" if len(stack) >= argument:
                stack[-1], stack[-argument] = stack[-argument], stack[-1]
            case "POP_TOP":
                self._use(*self._pop(1), how=How.TESTED)
            case "KW_NAMES":
                self._keywords = self._code.co_consts[instruction.arg or 0]
            case "CALL" | "CALL_KW":
                self._call(argument, self._pop(1)[0].value if op == "CALL_KW" else self._keywords)
            case _ if op.startswith("STORE_"):
                return self._store(op, argument)
            case _:
                return False
        return True

    def _store(self, op: str, name: str) -> bool:
        match op:
            case "STORE_FAST" | "STORE_DEREF" if name not in self._code.co_freevars:
                (value,) = self._pop(1)
                if isinstance(value, Path) and self._stores[name] == 1 and name not in self._variables:
                    self._variables[name] = value
                    return True
            case "STORE_GLOBAL" | "STORE_DEREF":
                (value,) = self._pop(1)
                is_outside = op == "STORE_GLOBAL" or self._variables.get(name) == Path(name)
                self._use(Path(name) if is_outside else None, how=How.ASSIGNED)
            case "STORE_ATTR":
                value, owner = self._pop(2)
                self._use(_path(owner).then(name), how=How.ASSIGNED)
            case "STORE_SUBSCR":
                value, owner, key = self._pop(3)
                self._use(key)
                if _is_key(key):
                    self._use(_path(owner).then(key), how=How.ASSIGNED)
                else:
                    self._use(owner, how=How.FILLED)
            case _:
                return False
        self._use(value)
        return True

    def _call(self, count: int, keywords: tuple[str, ...]) -> None:
        callee, *given = [item for item in self._pop(count + 2) if item is not _NULL] or [None]
        self._keywords, result = (), None
        if callee in (Path("getattr"), Path("hasattr")) and len(given) > 1 and _is_key(given[1]):
            result = _path(given[0]).then(str(given[1].value))
            self._use(*given[2:])
        else:
            places = [*range(len(given) - len(keywords)), *keywords]
            call = Call(_path(callee), dict(zip(places, given, strict=False)))
            self.uses.append(Use(call.callee, How.CALLED, call))
            self.uses += [Use(path, How.PASSED, call, at) for at, path in call.arguments.items() if type(path) is Path]
        self._stack.append(result)

    def _unknown(self, op: str, instruction: dis.Instruction, jump: bool = False) -> None:
        effect = _effect(instruction, jump)
        if op.startswith(_PUSH_NOTHING):
            taken = max(0, -effect)
        else:
            taken = 0 if effect > 0 and op.startswith(("LOAD_", "BUILD_")) else max(1, 1 - effect)
        self._use(*self._pop(taken))
        self._stack += [None] * (taken + effect)

    def _pop(self, count: int) -> list[Any]:
        """An exception handler starts with values that were never pushed here."""
        return [self._stack.pop() if self._stack else None for _ in range(count)][::-1]

    def _use(self, *items: Any, how: How = How.READ) -> None:
        self.uses += [Use(item, how) for item in items if isinstance(item, Path) and item.root is not None]


def _instructions(code: CodeType) -> Iterator[tuple[str, Any, dis.Instruction]]:
    """Each with its name and argument, and with the variants that Python 3.12 and later have turned into 3.11's."""
    for instruction in dis.get_instructions(code):
        op = instruction.opname.replace("_BORROW", "").replace("FAST_CHECK", "FAST")
        if op.count("_FAST") == 2:
            first, _, second = op.partition("_FAST_")
            yield f"{first}_FAST", instruction.argval[0], instruction
            yield second, instruction.argval[1], instruction
        else:
            is_subscript = op == "BINARY_OP" and instruction.argrepr == "[]"
            yield "BINARY_SUBSCR" if is_subscript else op, instruction.argval, instruction


def _effect(instruction: dis.Instruction, jump: bool = False) -> int:
    return dis.stack_effect(instruction.opcode, instruction.arg, jump=jump)


def _path(item: Any) -> Path:
    return item if isinstance(item, Path) else Path(None)


def _is_key(item: Any) -> bool:
    return isinstance(item, Constant) and type(item.value) is str
