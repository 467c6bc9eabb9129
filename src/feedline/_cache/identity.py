"""A key for functions and values that is the same on every rank and in every run, and changes when the results may.

It is the digest of release 0.1.0 where that holds all that the functions can read, so that its caches are still found.
Otherwise the rest is hashed in too.
"""

from collections import OrderedDict
from collections.abc import Collection, Sized
from hashlib import blake2b
from types import FunctionType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from feedline._cache import outside
from feedline._cache.digest import Digest
from feedline._cache.findings import Gap
from feedline._cache.reach import reach
from feedline._errors import printable
from feedline._log import warn

_MOST_SHOWN, _MOST_MEMOS, _MOST_FIELDS = 8, 64, 1000

_memos: OrderedDict[int, Any] = OrderedDict()
"""Containers that a function adds to and that were empty when it was keyed. They count as empty from then on."""
_told: WeakKeyDictionary[object, set[str]] = WeakKeyDictionary()


class Identity(NamedTuple):
    digest: str
    gaps: list[Gap]
    """What the functions read, and the digest leaves out."""
    changing: list[Gap]
    """The same, where that is so only since something has run, as with a memo that the script has filled."""


def identity_of(*values: Any) -> str:
    return identify(*values).digest


def identify(*values: Any) -> Identity:
    edit = _Edit()
    digest = Digest(values, edit)
    findings = reach(values, digest.holds, digest.states, digest.is_whole)
    if named := edit.rank_fields & findings.names - {"device"}:
        digest = Digest(values, _Edit(named))
    _memos.update({number: memo for number, memo in findings.filled.items() if _is_empty(memo)})
    while len(_memos) > _MOST_MEMOS:
        _memos.popitem(last=False)
    for found in findings.changing:
        if found.value is None and found.function:  # Whatever it holds later, the function has loaded.
            _told.setdefault(found.function, set()).add(found.label)
    changing = [
        Gap(found.function, found.label, "is changed by the code itself")
        for found in findings.changing
        if not (_is_empty(found.value) or id(found.value) in _memos)
    ]
    if not findings.missed:
        return Identity(digest.text, findings.gaps, changing)
    rest = _Edit(findings.names - {"device"}, hides_credentials=True)
    text = _hash([digest.text, *findings.missed], rest)
    return Identity(text, findings.gaps + rest.gaps, changing)


def imported_identity(*values: Any) -> str:
    """Covers what a worker does not get from a pickle, but finds by itself: the user's modules and the environment."""
    return _hash(reach(values, _is_pickled, {}).missed, _Edit())


def warn_of_gaps(gaps: list[Gap], verb: str, remedy: str) -> None:
    """Names each gap once in a process, and never shows a value."""
    lines: dict[str, None] = {}
    for function, label, what in gaps:
        told = set() if function is None else _told.setdefault(function, set())
        if label not in told:
            told.add(label)
            lines[printable(f"{label}{f' in {function.__name__}()' if function else ''} {what}")] = None
    if lines:
        shown = [*lines][:_MOST_SHOWN] + [f"and {len(lines) - _MOST_SHOWN} more"] * (len(lines) > _MOST_SHOWN)
        warn(f"The key of {verb} leaves these out, so it will not notice a change: {'; '.join(shown)}.\n{remedy}")


def _hash(values: list[Any], edit: "_Edit") -> str:
    """Unlike a digest's own hash, this one cannot be run backwards."""
    result = blake2b(digest_size=16)
    for value in values:
        try:
            result.update(Digest((value,), edit).text.encode())
        except Exception as error:  # Such as a tensor that has no data.
            edit.gaps.append(Gap(None, f"a {type(value).__name__}", f"raised {type(error).__name__} when it was read"))
    return result.hexdigest()


def _is_pickled(owner: object, name: str) -> bool:
    if isinstance(owner, type | FunctionType):
        return owner.__module__ == "__main__"
    return not isinstance(owner, dict) or owner.get("__name__", "__main__") == "__main__"


def _is_empty(value: Any) -> bool:
    return value is None or (
        not len(value) if isinstance(value, Sized) else isinstance(value, int | float) and not value
    )


class _Edit:
    """Shows a digest each memo empty, and each config as the first rank has it, but for the fields that are `named`."""

    def __init__(self, named: Collection[str] = (), hides_credentials: bool = False) -> None:
        self.rank_fields: set[str] = set()
        self.gaps: list[Gap] = []
        self._named, self._hides_credentials = named, hides_credentials

    def __call__(self, value: Any) -> Any:
        if isinstance(value, dict | list | set) and id(value) in _memos:
            return {} if isinstance(value, dict) else [] if isinstance(value, list) else set()
        if not isinstance(value, dict) or len(value) > _MOST_FIELDS:
            return value
        fields = {name: first for name, first in outside.rank_fields(value).items() if name not in self._named}
        self.rank_fields.update(fields)
        for name, item in value.items() if self._hides_credentials else ():
            if outside.holds_credential(name, item):
                self.gaps.append(Gap(None, name, outside.why_left_out(name)))
                fields[name] = None
        return {**value, **fields} if fields else value
