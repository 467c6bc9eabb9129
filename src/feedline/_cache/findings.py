"""The record of a walk over what functions can read: what a digest lacks, and what no key can hold."""

from collections.abc import Callable
from typing import Any, NamedTuple

from feedline._cache import outside
from feedline._cache.bytecode import Constant, How, Use

MOST_OBJECTS = 100_000
MOST_BYTES = 1 << 30
ABSENT = "<absent>"

Holds = Callable[[object, str], bool]
"""Whether a digest covers a name in an object, a class, a cell or a module's dict."""


class Found(NamedTuple):
    value: Any
    label: str
    """How the user's code names it."""
    is_held: bool
    """Whether the digest holds every step on the way to it."""
    function: Callable[..., Any] | None = None
    """The function that names it."""

    def part(self, value: Any, suffix: str = "") -> "Found":
        return Found(value, self.label + suffix, self.is_held, self.function)


class Gap(NamedTuple):
    """Something that a function reads and that a key leaves out."""

    function: Callable[..., Any] | None
    label: str
    what: str


class Findings:
    """What the code changes, and which methods it names, shows only as it is followed.

    So each walk starts with what the `earlier` one learnt, until one `is_complete`.
    """

    def __init__(self, holds: Holds, earlier: "Findings | None" = None) -> None:
        self.missed: list[Any] = []
        """Plain data, code, and a library's names, in an order that is the same in every process."""
        self.gaps: list[Gap] = []
        self.changing: list[Found] = []
        """What the code both changes and reads: memos, tables that it adds to, and those that it sets if unset."""
        self.filled: dict[int, Any] = dict(earlier.filled) if earlier else {}
        """The containers that the code adds to, by `id`."""
        self.assigned: set[tuple[int, str]] = set(earlier.assigned) if earlier else set()
        self.tested: set[tuple[int, str]] = set(earlier.tested) if earlier else set()
        self.names: set[str] = set(earlier.names) if earlier else set()
        """All that the code mentions."""
        self.unnamed: set[str] = set()
        """The names that this walk took for not mentioned."""
        self._holds, self._known = holds, (len(self.filled), len(self.assigned))
        self._seen: dict[tuple[Any, ...], tuple[int, object]] = {}
        self._bytes = 0

    @property
    def is_complete(self) -> bool:
        return self._known == (len(self.filled), len(self.assigned)) and self.names.isdisjoint(self.unnamed)

    def step(self, found: Found, owner: Any, step: str | Constant, value: Any, use: Use | None = None) -> Found | None:
        """The value that `owner` has under a name, or None if it is left out. `use` is given for a path's last step."""
        name = step if isinstance(step, str) else step.value
        label = f"{found.label}.{name}".lstrip(".") if isinstance(step, str) else f"{found.label}[{name!r}]"
        place = id(owner), name
        following = found._replace(value=value, label=label)
        if isinstance(step, str):
            following = self.at(following, owner, name, value)
        if use and use.how is How.ASSIGNED:
            self.assigned.add(place)
            return None
        if use and use.how is How.TESTED:
            self.tested.add(place)
        # What the code sets only if it is unset is loaded at first use, unless it is an option with a default.
        if place in self.assigned and not following.is_held:
            is_option_or_loaded = value is None or type(value) in (list, tuple, set, frozenset, dict)
            if value is not ABSENT and (place not in self.tested or is_option_or_loaded):
                self.changing.append(following)
            if place not in self.tested or type(value) not in (str, int, float):
                return None
        if following.is_held or id(value) in self.filled:
            return following
        if value is not ABSENT and (outside.holds_credential(name, value) or (use and outside.is_local_rank(name))):
            self.gap(following, outside.why_left_out(name))
            value = None
        elif (name == "device" or name not in self.names) and (first := outside.rank_fields({name: value})):
            self.unnamed |= {name} - {"device"}
            value = first[name]
        self.missed.append(name)
        return following._replace(value=value)

    def at(self, found: Found, owner: object, name: str, value: Any) -> Found:
        return found._replace(value=value, is_held=found.is_held and self._holds(owner, name))

    def is_new(self, found: Found, *purpose: object) -> bool:
        key = id(found.value), found.is_held, *purpose
        if seen := self._seen.get(key):
            if purpose == ("whole",) and not isinstance(found.value, tuple | frozenset):
                self.note(found, f"as {seen[0]}")
            return False
        if len(self._seen) >= MOST_OBJECTS:
            self.gap(
                found._replace(label=found.label.split("[")[0]), f"goes past the limit of {MOST_OBJECTS:,} objects"
            )
            return False
        self._seen[key] = len(self.missed), found.value
        return True

    def note(self, found: Found, value: Any) -> None:
        if not found.is_held:
            self.missed.append(value)

    def note_data(self, found: Found) -> None:
        size = getattr(found.value, "nbytes", 0) if hasattr(type(found.value), "nbytes") and not found.is_held else 0
        if self._bytes + size > MOST_BYTES:
            self.gap(found, f"goes past the limit of {MOST_BYTES >> 30} GiB of arrays")
        else:
            self._bytes += size
            self.note(found, found.value)

    def gap(self, found: Found, what: str) -> None:
        self.gaps.append(Gap(found.function, found.label, what))
