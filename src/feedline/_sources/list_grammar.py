"""What a line of a `name label` list may look like, and what to say when it does not.

The patterns in capitals run in PyArrow, over many lines at a time, so they keep to what RE2 knows.
"""

import csv
import re
from collections.abc import Sequence
from typing import NamedTuple

from feedline._errors import printable

MAX_LINE_BYTES = 8192
SEPARATORS = " \t,;|"
NAME_THE_COLUMNS = 'If the list has a header, name its columns, as in columns=["id", "label"].'

_GAP = f"[{SEPARATORS}]+"
INTEGER = r"[+-]?[0-9]{1,18}(\.00?)?"  # pandas writes 3.0, but 3.000 may mean three thousand.
_LABEL = rf'({INTEGER}|"{INTEGER}")'
_NUMBER = "[-+.0-9]+"
_QUOTED_NAME = r'"(?:[^"\x00]|"")+"'
NATURAL = r"^\+?(?P<digits>[0-9]{1,9})(?:\.00?)?$"


def _bare_name(without: str = "") -> str:
    """A name without quotes. It may hold separators, but not the one that its line uses, unless that is a space."""
    return rf'[^"\x00{SEPARATORS}]([^\x00\t{without}]*[^\x00{SEPARATORS}])?'


_NAME_AND_SEPARATOR = [
    rf"{_QUOTED_NAME}[ \t]*[{SEPARATORS}]",
    rf"{_bare_name()}[ \t]",
    *(rf"{_bare_name(mark)}[ \t]*[{mark}]" for mark in ",;|"),
]
RECORD = rf"^({'|'.join(_NAME_AND_SEPARATOR)})[ \t]*{_LABEL}$"

# The usual line, which is a record beyond doubt and so needs no other check.
PLAIN = rf'^[^":\x00{SEPARATORS}]+[{SEPARATORS}][0-9]{{1,18}}$'

# Lines that `RECORD` takes, but whose name seems to have swallowed a column.
_SWALLOWED = [
    f" {_NUMBER} +",  # a 1 2
    rf"[\t,;|] *{_NUMBER}{_GAP}",  # a;1,5
    rf'\.(?i:jpe?g|png|webp|bmp|tiff?|gif){_GAP}([^./\\"{SEPARATORS}]+{_GAP})+',  # a.jpg cat 3
]
DOUBTFUL = f"({'|'.join(_SWALLOWED)}){_LABEL}$"
URL = r'^"?[A-Za-z][A-Za-z0-9+.-]+://'
ON_A_DRIVE = r'^"?[A-Za-z]:[\\/]'
# Tools write `sep=;` for Excel, and Windows PowerShell writes `#TYPE`. `#1.jpg` is a name.
COMMENT = r"^(#+([ \t]|$)|sep=.?$|#TYPE [A-Za-z][^ ]*$)"
COMMENT_STARTS = ("#", "sep=")

_NAME_COLUMN = re.compile(r"(image|img)?(file)?(path|name)|image|img|(image)?file")
_LABEL_COLUMN = re.compile(r"(label|class|target|category)(id|idx|index)?")
_COLUMN_WORD = re.compile(r"file|path|name|image|img|label|class|target|categor|(\b|_)id(\b|_)|^x\W+y$", re.IGNORECASE)


def mark_of(line: str) -> str:
    """The separator of a line's cells. It is a space if the line has no other."""
    bare = re.sub(_QUOTED_NAME, "", line)
    return next((mark for mark in "\t,;|" if mark in bare), " ")


def name_and_class(mark: str) -> str:
    """The pattern of a line whose label is a word. Only with another separator may that hold spaces without quotes."""
    head = ".*? +" if mark == " " else f"(?:{_QUOTED_NAME} *|[^{mark}]+)[{mark}] *"
    return f'^(?P<head>{head})(?P<cell>{_QUOTED_NAME}|[^" {mark}][^"{mark}]*)$'


def is_only_words(line: str) -> bool:
    """Whether a line may be a header that `is_header` does not know."""
    return not re.search(r"[./\\0-9]", line)


def is_header(line: str) -> bool:
    """Whether a line is several words with a usual column name. `a.jpg cat` is a bad record, and must not vanish."""
    cells = [cell.strip('"') for cell in re.split(_GAP, line)]
    if len(cells) < 2 or re.search(r"[./\\]", line) or re.fullmatch(_LABEL, cells[-1]):
        return False
    return bool(_COLUMN_WORD.search(line) and (not re.search("[0-9]", line) or Table.from_header(line)))


class Table(NamedTuple):
    """For a header that puts the name and the label elsewhere: `row` matches a line, and `record` rewrites it."""

    row: str
    record: str

    @staticmethod
    def from_header(header: str) -> "Table | None":
        mark = next((mark for mark in "\t,;|" if mark in header), " ")
        titles = [re.sub("[^a-z]", "", title.lower()) for title in re.split(_gap(mark), header.rstrip(SEPARATORS))]
        names = [i for i, title in enumerate(titles) if _NAME_COLUMN.fullmatch(title)]
        labels = [i for i, title in enumerate(titles) if _LABEL_COLUMN.fullmatch(title)]
        if len(names) != 1 or len(labels) != 1 or (names, labels, len(titles)) == ([0], [1], 2):
            return None
        return Table._of(mark, len(titles), names + labels)

    @staticmethod
    def from_columns(header: str, columns: Sequence[str]) -> "Table | None":
        """None unless the header has each of `columns` once."""
        header = header.rstrip(SEPARATORS)
        mark = "\t" if header.strip(' "') in columns else mark_of(header)  # A lone column may hold spaces.
        rows = csv.reader([header], delimiter=mark, skipinitialspace=True)
        titles = [title.strip() for title in next(rows)]
        if any(titles.count(column) != 1 for column in columns):
            return None
        return Table._of(mark, len(titles), [titles.index(column) for column in columns])

    @staticmethod
    def _of(mark: str, width: int, places: list[int]) -> "Table":
        """`places` are those of the name and of any label. Without one, every line gets the label 0."""
        cell = f'(?: *"(?:[^"]|"")*" *|[^"{mark}]*)'
        cells = [f"({cell})" if i in places else cell for i in range(width)]
        name, label, *_ = *(f"\\{sorted(places).index(place) + 1}" for place in places), "0"
        return Table(f"^{_gap(mark).join(cells)}[{SEPARATORS}]*$", f"{name}{mark}{label}")


def _gap(mark: str) -> str:
    return " +" if mark == " " else f"[{mark}]"  # Spaces may align the columns.


def is_caption(line: str, neighbour: str) -> bool:
    """Whether a line is a title or a total, such as `Total,51`: its neighbour names a file, and it does not."""
    return not re.search(r'[./\\"]', re.sub(f"{_LABEL}$", "", line)) and bool(re.search(r"\.[A-Za-z]", neighbour))


def quote(line: str) -> str:
    return f"`{printable(line if len(line) <= 120 else f'{line[:60]}...{line[-57:]}')}`"


def explain(line: str, written: str) -> str:
    """What is wrong with a line, and the remedy. `written` is the line before any class became a label."""
    *before, last = re.split(_GAP, line)
    if re.match(ON_A_DRIVE, line):
        return f"{quote(written)} names a Windows drive.\nWrite names relative to one folder, and pass that as root=."
    if line.count('"') % 2 and line.startswith('"'):
        return (
            f'{quote(written)} has an unclosed quote.\nClose it on the same line, and write "" for a quote in a name.'
        )
    if not before:
        return (
            f"{quote(written)} is not a name and a label.\n"
            'Add what is missing. For a list with no labels, name its header\'s column, as in columns=["id"].'
        )
    if not re.fullmatch(_LABEL, last):
        return (
            f"{quote(written)} does not end in a label.\n"
            'Write the name, then an integer of at most 18 digits, or pass classes="sorted" for labels that are words. '
            'Start a line that is no record with "# ".'
        )
    return explain_cells(written)


def explain_cells(line: str) -> str:
    return (
        f"{quote(line)} is not just one name and one label.\n"
        "Put a name that holds the separator in double quotes. "
        'If there are other columns, name two from the header, as in columns=["id", "label"].'
    )
