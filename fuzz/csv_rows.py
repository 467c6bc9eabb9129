"""CSV layouts and rows, against the `csv` module's reader and writer."""

import csv
import io
import re

from feedline._sources.formats.csv import Csv, _layout
from feedline._storage.data_file import DataFile
from fuzz.harness import BAD, knobs, outcomes, pick, plain_text

WORDS = [b"\r\n", b'""', b'","', b"\xef\xbb\xbf", b"sep=;\n", b", ", b",,\n", b"1.5", b"true", b"\x1a", b"a,b\n", b"~"]
OPTIONS = [
    {},
    {"quote": None},
    {"delimiter": ";"},
    {"skip_lines": 1},
    {"names": ("a", "b")},
    {"types": (("a", int), ("b", float), ("c", bool))},
    {"encoding": "cp1252"},
]
WRITTEN = len(OPTIONS)


def seeds():
    table = 'a,b,c\r\n1,2.5,true\r\n2,"x, ""é""\ny",no\r\n3,,\r\n'
    texts = [table, table.replace(",", ";"), table.replace(",", "\t"), "My title\n\n" + table, "\ufeffsep=,\n" + table]
    texts += [table + table, "a, b\n1, 2\n", 'a,b\n1,"open\n2,x\n', "a\nx\ny\n", 'x~y, z~"q"~1;2~a\nb~c']
    files = [text.encode() for text in texts] + [table.encode("utf-16")]
    return [bytes([knob, n]) + file for n, file in enumerate(files) for knob in range(WRITTEN + 1)]


def check(data, folder):
    knob, step, content = knobs(data, 2)
    if knob % (WRITTEN + 1) == WRITTEN:
        _check_written(content.decode(errors="ignore").replace("\0", "").split("~"), step, folder)
        return
    format, path = Csv(**OPTIONS[knob % (WRITTEN + 1)]), folder / pick(["a.csv", "a.tsv"], step)
    found = outcomes(format, path, content, step)
    text = plain_text(content)
    if found is None or text is None or format.types or format.encoding or re.search("(?s)\r(?!\n)|\x1a|.\ufeff", text):
        return
    delimiter, names, above = _layout(format, DataFile.at(str(path)))
    body = io.StringIO(text.removeprefix("\ufeff"), newline="\n").readlines()[above:]
    quoting = {"quotechar": '"'} if format.quote else {"quoting": csv.QUOTE_NONE}
    try:
        rows = list(
            csv.reader(body, delimiter=delimiter[0], skipinitialspace=len(delimiter) > 1, strict=True, **quoting)
        )
    except csv.Error:
        assert BAD in found, "a quote that the csv module refuses has passed"
        return
    width = len(names)
    expected = [
        dict(zip(names, row, strict=False)) if len(row) >= width and not "".join(row[width:]).strip() else BAD
        for row in rows
        if "".join(row).strip() and not _is_header(row, names)
    ]
    found = [
        row for row in found if row is BAD or ("".join(row.values()).strip() and not _is_header(row.values(), names))
    ]
    assert [row for row in found if row is not BAD] == [row for row in expected if row is not BAD], "the rows differ"
    assert found.count(BAD) >= expected.count(BAD), "a ragged row has vanished"


def _is_header(row, names):
    return len(names) > 1 and [cell.strip() for cell in row][: len(names)] == list(names)


def _check_written(cells, knob, folder):
    """Whatever the cells hold, what the csv module writes under a plain header is read right, or refused."""
    names = ["text", "label", "id"][: 1 + knob % 3]
    rows = [dict(zip(names, row, strict=True)) for row in zip(*[iter(cells)] * len(names), strict=False)]
    rows = [row for row in rows if re.search("[A-Za-z0-9]", "".join(row.values())) and "\ufeff" not in row["text"]]
    rows = [row for row in rows if not _is_header(row.values(), names)]
    delimiter = pick(",;\t|", knob // 3) if len(names) > 1 else ","
    writer = csv.DictWriter(file := io.StringIO(), names, delimiter=delimiter)
    writer.writeheader()
    writer.writerows(rows)
    found = outcomes(Csv(), folder / "a.csv", file.getvalue().encode(), knob)
    assert found in (None, rows), "a well-formed table is misread"
