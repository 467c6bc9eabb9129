"""The roles of the fields that run beside tokens. This is the only place that knows such names."""

import re
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np

IGNORED = -100
"""The label that torch's losses pass over."""

TOKENS, MASK, LABELS = "input_ids", "attention_mask", "labels"
LOSS_MASKS = ("completion_mask", "assistant_masks")
"""TRL's and transformers' names for the tokens that are to be learned."""
PAIR_IDS = ("prompt_ids", "chosen_ids", "rejected_ids")
"""TRL's names for the tokens of a preference pair."""

Kind = Literal["tokens", "labels", "loss mask", "mask", "ids"]

_KINDS: dict[str, Kind] = {
    TOKENS: "tokens",
    LABELS: "labels",
    "label_ids": "labels",
    MASK: "mask",
    **dict.fromkeys((*LOSS_MASKS, "assistant_mask"), "loss mask"),
}
_NAME = re.compile(rf"(.+_)?({'|'.join(_KINDS)})(_chosen|_rejected)?")


class Side(NamedTuple):
    """One of a record's sequences, by what the names of its fields begin and end with, such as "chosen_"."""

    prefix: str = ""
    suffix: str = ""

    def name(self, plain: str) -> str:
        return self.prefix + plain + self.suffix


PLAIN, DECODER = Side(), Side("decoder_")


class Role(NamedTuple):
    """How a field with a value for each token is padded, packed and truncated."""

    kind: Kind
    side: Side = PLAIN
    may_differ: bool = False
    """Whether another length than the tokens' shows that it is no such field after all, instead of being an error."""

    @property
    def fill(self) -> int:
        """The value that pads it, unless it is tokens and there is a padding token."""
        return IGNORED if self.kind == "labels" else 0

    def is_beside(self, key: str) -> bool:
        """Whether it describes the tokens in `key`, and not those of another side."""
        return self.side in (PLAIN, side_of(key))

    def must_align(self, key: str) -> bool:
        """Whether another length than that of the tokens in `key` is an error, where rows are joined."""
        return not self.may_differ and self.is_beside(key)


@lru_cache(maxsize=1024)
def role_of(name: object) -> Role | None:
    """None for a field that does not run beside tokens."""
    if not isinstance(name, str):
        return None
    if found := _NAME.fullmatch(name):
        return Role(_KINDS[found[2]], Side(found[1] or "", found[3] or ""), found[2].endswith("_ids"))
    if name in PAIR_IDS:
        return Role("tokens", Side(name.removesuffix("ids")), may_differ=True)
    if name.endswith(("_mask", "_masks")):
        return Role("mask")
    return Role("ids", may_differ=True) if name.endswith("_ids") else None


def fill_of(name: object) -> int:
    """What pads a field that is not the tokens."""
    return role.fill if (role := role_of(name)) else 0


def side_of(key: str) -> Side:
    """The side whose tokens are in this field."""
    return role.side if (role := role_of(key)) and role.kind == "tokens" else PLAIN


def packing_role(name: object, key: str) -> Role | None:
    """None for a field that is left behind where the tokens in `key` are joined, as labels of something else are."""
    role = role_of(name)
    return role if role and (role.is_beside(key) or not (role.kind == "labels" or role.side.suffix)) else None


def named(kind: Kind, names: Iterable[Any], *sides: Side) -> list[str]:
    """Those of the names that are of this kind, and on one of these sides if any are given."""
    roles = ((name, role_of(name)) for name in names)
    return [name for name, role in roles if role and role.kind == kind and (not sides or role.side in sides)]


def label_sources(names: Iterable[Any], *sides: Side) -> list[str]:
    """The fields that say what to learn of a side's tokens: its labels, or without those its loss masks."""
    names = list(names)
    labels = sorted(named("labels", names, *sides), key=lambda name: (name != LABELS, "label_ids" in name))
    return labels[:1] or named("loss mask", names, *sides)


def labels_from(tokens: Any, sources: Mapping[str, Any]) -> Any:
    """The labels, given the arrays of the `label_sources`. With none, every token is learned."""
    for name, values in sources.items():
        tokens = values if named("labels", [name]) else np.where(values != 0, tokens, IGNORED)
    return tokens


def counted_labels(names: Iterable[Any]) -> list[str]:
    """The fields of a batch that its loss is a mean over: the labels, or else those of each side."""
    labels = named("labels", names)
    return label_sources(labels, PLAIN) or labels


def labels_of_sides(names: Collection[Any]) -> list[str]:
    """The labels that have tokens of their own, such as `chosen_labels` beside `chosen_input_ids`."""
    sides = set(map(side_of, named("tokens", names))) - {PLAIN}
    return named("labels", names, *sides) if sides else []


def describes_tokens(name: str, tokens: Iterable[str]) -> bool:
    """Whether its name alone says that it has a value for each token, as with `chosen_labels` of a pair."""
    return MASK in name or bool(named("loss mask", [name])) or name in labels_of_sides([name, *tokens])


def may_be_classes(name: str, values: Any) -> bool:
    """Whether labels with these values may be one for each class or score, as multi-hot labels are."""
    values = np.asarray(values)
    return bool(named("labels", [name])) and (values.dtype.kind == "f" or bool(((values == 0) | (values == 1)).all()))
