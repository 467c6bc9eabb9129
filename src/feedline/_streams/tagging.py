"""`mix(tag=)` on references, so that a tag changes neither a stream's stages nor its cursors."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from feedline._ops.tagging import tagged
from feedline._records.columns import Columns
from feedline._records.refs import Builder, Ref, gather
from feedline._streams.work import Origin, StreamWork


@dataclass(frozen=True)
class Tagger(Builder):
    tag: str
    work: StreamWork

    def tagged(self, ref: Ref, name: str, origin: Origin) -> Ref:
        """A row of a table stays one, so that its tokens can be counted and packed without making lists of them."""
        table, row = ref
        if type(table) is not Columns:
            return self, (ref, name, origin)
        column = {row: name}  # This reference reads no other row.
        return Columns(tagged(table.columns, self.tag, column, partial(self._where, name, origin)), len(table)), row

    def build(self, recipes: list[tuple[Ref, str, Origin]]) -> Sequence[Any]:
        records = gather([ref for ref, _, _ in recipes])
        return [
            tagged(record, self.tag, name, partial(self._where, name, origin))
            for record, (_, name, origin) in zip(records, recipes, strict=True)
        ]

    def inputs(self, recipe: tuple[Ref, str, Origin]) -> list[Ref]:
        return [recipe[0]]

    def _where(self, name: str, origin: Origin) -> str:
        return f"{self.work.where(origin)}, in {name!r}"
