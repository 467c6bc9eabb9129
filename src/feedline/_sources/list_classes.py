"""Lists that name their classes. Each name is replaced by its label, and the line is then read as any other."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from feedline._sources import list_grammar as grammar


def cut_off_classes(lines: pa.StringArray, mark: str) -> tuple[pa.StringArray, pa.StringArray]:
    """Each line up to its class, and the class without quotes. Both are null unless the line has just two cells."""
    parts = pc.extract_regex(lines, grammar.name_and_class(mark))
    heads, cells = parts.flatten()
    return heads, unquoted(cells)


def unquoted(cells: pa.StringArray) -> pa.StringArray:
    inner = pc.replace_substring(pc.utf8_slice_codeunits(cells, 1, -1), '""', '"')
    return pc.if_else(pc.starts_with(cells, '"'), inner, cells)


def class_of(line: str) -> str | None:
    name: str | None = cut_off_classes(pa.array([line], pa.string()), grammar.mark_of(line))[1][0].as_py()
    return name


class Numbering:
    """`classes=`, for a list. Its lines may also hold labels, unless a class's name could be taken for one."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._names = pa.array([name or None for name in classes], pa.string())
        self._takes_labels = not any(re.fullmatch(grammar.INTEGER, name) for name in classes)

    def numbered(self, lines: pa.StringArray, mark: str) -> tuple[pa.StringArray, NDArray[np.bool_]]:
        """The lines with labels in place of their classes, and which lines have no class of these."""
        heads, cells = cut_off_classes(lines, mark)
        labels = pc.index_in(cells, self._names, skip_nulls=True)
        if self._takes_labels and labels.null_count:
            digits = pc.struct_field(pc.extract_regex(cells, grammar.NATURAL), "digits").cast(pa.int32())
            labels = pc.coalesce(labels, pc.if_else(pc.less(digits, len(self._names)), digits, None))
        return pc.binary_join_element_wise(heads, labels.cast(pa.string()), ""), np.asarray(labels.is_null())

    def explain(self, line: str, mark: str) -> str:
        """What is wrong with a line that has no class of these, and the remedy."""
        name = cut_off_classes(pa.array([line], pa.string()), mark)[1][0].as_py()
        if name is None:
            return grammar.explain_cells(line)
        labels = f", and is no label from 0 to {len(self._names) - 1}" if self._takes_labels else ""
        return (
            f"{grammar.quote(line)} ends in {grammar.quote(name)}, which is not in classes={labels}.\n"
            f"Add it at the end of classes=, or correct the line. {grammar.NAME_THE_COLUMNS}"
        )
