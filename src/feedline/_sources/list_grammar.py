"""What a line of a `name label` list may look like, and what to say when it does not.

The patterns in capitals run in PyArrow, over many lines at a time, so they keep to what RE2 knows.
"""

import re
from typing import NamedTuple

from feedline._errors import printable

MAX_LINE_BYTES = 8192
SEPARATORS = " \t,;|"

_GAP = f"[{SEPARATORS}]+"
_INTEGER = r"[+-]?[0-9]{1,18}(\.00?)?"  # pandas writes 3.0, but 3.000 may mean three thousand.
_LABEL = rf'({_INTEGER}|"{_INTEGER}")'
_NUMBER = "[-+.0-9]+"
_QUOTED_NAME = r'"([^"\x00]|"")+"'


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
        gap = " +" if mark == " " else f"[{mark}]"  # Spaces may align the columns.
        titles = [re.sub("[^a-z]", "", title.lower()) for title in re.split(gap, header.rstrip(SEPARATORS))]
        names = [i for i, title in enumerate(titles) if _NAME_COLUMN.fullmatch(title)]
        labels = [i for i, title in enumerate(titles) if _LABEL_COLUMN.fullmatch(title)]
        if len(names) != 1 or len(labels) != 1 or (names, labels, len(titles)) == ([0], [1], 2):
            return None
        cell = f'(?: *"(?:[^"]|"")*" *|[^"{mark}]*)'
        cells = [f"({cell})" if i in names + labels else cell for i in range(len(titles))]
        record = f"\\1{mark}\\2" if names < labels else f"\\2{mark}\\1"
        return Table(f"^{gap.join(cells)}[{SEPARATORS}]*$", record)


def is_caption(line: str, neighbour: str) -> bool:
    """Whether a line is a title or a total, such as `Total,51`: its neighbour names a file, and it does not."""
    return not re.search(r'[./\\"]', re.sub(f"{_LABEL}$", "", line)) and bool(re.search(r"\.[A-Za-z]", neighbour))


def quote(line: str) -> str:
    return f"`{printable(line if len(line) <= 120 else f'{line[:60]}...{line[-57:]}')}`"


def explain(line: str) -> str:
    """What is wrong with a line, and the remedy."""
    *before, last = re.split(_GAP, line)
    if re.match(ON_A_DRIVE, line):
        return f"{quote(line)} names a Windows drive.\nWrite names relative to one folder, and pass that as root=."
    if line.count('"') % 2 and line.startswith('"'):
        return f'{quote(line)} has an unclosed quote.\nClose it on the same line, and write "" for a quote in a name.'
    if not before:
        return f"{quote(line)} is not a name and a label.\nAdd what is missing, or read unlabelled files with files()."
    if not re.fullmatch(_LABEL, last):
        return (
            f"{quote(line)} does not end in a label.\n"
            'Write the name, then an integer of at most 18 digits. Start a line that is no record with "# ".'
        )
    return (
        f"{quote(line)} is not just one name and one label.\n"
        "Put a name that holds the separator in double quotes. "
        "If there are other columns, remove them or add a header that names `path` and `label`."
    )
